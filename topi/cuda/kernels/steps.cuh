// Scans over the steps of each lane of a block, where each step holds a span. The whole block must
// call these. Nothing is ever padded: a step outside [first, limit) combines nothing.

__shared__ Span warp_totals[THREADS / WARP][COLUMNS ? WARP : 1];

// The span of the steps from `first` up to this one, which is left out.
DEVICE Span scan_steps(const Args& a, const Seat& seat, Span span, int first, int limit) {
  const bool counts = seat.between(first, limit);
  const int position = threadIdx.x % WARP, across = 1 << seat.across_log2;
  const int in_warp_log2 = least(seat.along_log2, 5 - seat.across_log2);
  const int in_warp = 1 << in_warp_log2, rank = seat.step & (in_warp - 1);
  const int behind = least(rank, seat.step - first);
#pragma unroll
  for (int gap = 1; gap < WARP; gap *= 2) {
    if (gap >= in_warp) break;
    const Span early = shuffle(span, position - gap * across);
    if (counts && gap <= behind) span = join(a, early, span);
  }
  Span before = in_warp > 1 ? shuffle(span, position - across) : span;
  if (in_warp_log2 == seat.along_log2) return before;

  const int warp = threadIdx.x / WARP, column = position & (across - 1);
  if (counts && rank == in_warp - 1) warp_totals[warp][column] = span;
  __syncthreads();
  const int warps_behind = (seat.step >> in_warp_log2) - (first >> in_warp_log2);
  if (counts && warps_behind) {
    Span early = warp_totals[warp - warps_behind][column];
#pragma unroll 1
    for (int k = warps_behind - 1; k > 0; --k) {
      early = join(a, early, Span(warp_totals[warp - k][column]));
    }
    before = behind ? join(a, early, before) : early;
  }
  __syncthreads();
  return before;
}

// The state before a step's span and, for the last step only, after it.
struct Ends {
  State before, after;
};

__shared__ int culprits[REDOES ? THREADS : 1];
__shared__ State redone[REDOES ? THREADS : 1];

// Moves `carry` past `span`, or fails because regrouping may have overflowed.
DEVICE bool skip(const Args& a, State& carry, bool carried, const Span& span) {
  const State before = carried ? carry : State{};
  return advance(a, carry, carried, span) && !overflows(before, carry);
}

// Moves `carry` to each step below `limit`, given `before` from `scan_steps`. Without `carried`,
// nothing came before step 0.
//
// Where a span cannot be skipped, the first step at fault calls `redo(state, carried)` to go
// through its span in order, and the steps after it start afresh from what that returns.
template <class Redo>
DEVICE Ends spread(const Args& a, const Seat& seat, const Span& own, Span before, int limit,
                   State carry, bool carried, Redo redo) {
  Ends ends = {carry, carry};
  for (int first = 0;; carried = true) {
    const bool follows = seat.step > first;
    int blamed = THREADS;
    if (seat.between(first, limit)) {
      ends.before = carry;
      if (follows && !skip(a, ends.before, carried, before)) {
        blamed = seat.step - 1;
      } else if (seat.step == limit - 1) {
        ends.after = ends.before;
        if (!skip(a, ends.after, carried || follows, own)) blamed = seat.step;
      }
    }
    if (!REDOES || !__syncthreads_or(blamed < THREADS)) return ends;

    if (seat.step == 0) culprits[seat.lane] = THREADS;
    __syncthreads();
    if (blamed < THREADS) atomicMin(&culprits[seat.lane], blamed);
    __syncthreads();
    first = culprits[seat.lane] + 1;
    if (seat.step == first - 1) {
      ends.after = redo(ends.before, carried || follows);
      redone[seat.lane] = ends.after;
    }
    __syncthreads();
    if (first < limit) carry = redone[seat.lane];
    before = scan_steps(a, seat, own, first, limit);
  }
}
