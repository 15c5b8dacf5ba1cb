// Scans across the threads that share a row, each of which holds an aggregate. The whole block must
// call these. Nothing is ever padded: a rank outside [first, limit) combines nothing.

__shared__ Aggregate warp_totals[THREADS / WARP][COLUMNS ? WARP : 1];

// The exclusive scan: the aggregate of the ranks from `first` up to, but not including, this one.
DEVICE Aggregate block_scan(const Args& a, const Placement& me, Aggregate agg, int first,
                            int limit) {
  const bool counts = me.between(first, limit);
  const int lane = threadIdx.x % WARP, across = 1 << me.across_log2;
  const int in_warp_log2 = least(me.along_log2, 5 - me.across_log2);
  const int in_warp = 1 << in_warp_log2, warp_rank = me.rank & (in_warp - 1);
  const int behind = least(warp_rank, me.rank - first);
#pragma unroll
  for (int gap = 1; gap < WARP; gap *= 2) {
    if (gap >= in_warp) break;
    const Aggregate early = shuffle(agg, lane - gap * across);
    if (counts && gap <= behind) agg = join(a, early, agg);
  }
  Aggregate before = in_warp > 1 ? shuffle(agg, lane - across) : agg;
  if (in_warp_log2 == me.along_log2) return before;

  const int warp = threadIdx.x / WARP, column = lane & (across - 1);
  if (counts && warp_rank == in_warp - 1) warp_totals[warp][column] = agg;
  __syncthreads();
  const int warps_behind = (me.rank >> in_warp_log2) - (first >> in_warp_log2);
  if (counts && warps_behind) {
    Aggregate early = warp_totals[warp - warps_behind][column];
#pragma unroll 1
    for (int k = warps_behind - 1; k > 0; --k) {
      early = join(a, early, Aggregate(warp_totals[warp - k][column]));
    }
    before = behind ? join(a, early, before) : early;
  }
  __syncthreads();
  return before;
}

// The state before a thread's elements and, for the last rank only, after it.
struct Ends {
  State before, after;
};

__shared__ int first_failed[REDOES ? THREADS : 1];
__shared__ State redone[REDOES ? THREADS : 1];

// Moves `carry` to each rank below `limit`, given `before` from `block_scan`. Without `carried`,
// nothing came before rank 0.
//
// Where an aggregate cannot be skipped, the first such thread calls `redo(state, carried)` to go
// through its elements in order, and the threads after it start afresh from what that returns.
template <class Redo>
DEVICE Ends spread(const Args& a, const Placement& me, const Aggregate& own, Aggregate before,
                   int limit, State carry, bool carried, Redo redo) {
  Ends ends = {carry, carry};
  for (int first = 0;; carried = true) {
    const bool follows = me.rank > first;
    int failed = THREADS;
    if (me.between(first, limit)) {
      ends.before = follows ? advanced(a, carry, carried, before) : carry;
      if (follows && !is_trusted(a, carry, carried, before)) {
        failed = me.rank - 1;
      } else if (me.rank == limit - 1) {
        ends.after = advanced(a, ends.before, carried || follows, own);
        if (!is_trusted(a, ends.before, carried || follows, own)) failed = me.rank;
      }
    }
    if (!REDOES || !__syncthreads_or(failed < THREADS)) return ends;

    if (me.rank == 0) first_failed[me.row] = THREADS;
    __syncthreads();
    if (failed < THREADS) atomicMin(&first_failed[me.row], failed);
    __syncthreads();
    first = first_failed[me.row] + 1;
    if (me.rank == first - 1) {
      ends.after = redo(ends.before, carried || follows);
      redone[me.row] = ends.after;
    }
    __syncthreads();
    if (first < limit) carry = redone[me.row];
    before = block_scan(a, me, own, first, limit);
  }
}
