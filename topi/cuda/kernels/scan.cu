// A single-pass scan, or a reduction whose order matters. A block takes one tile of its rows, and
// each thread one run of that tile.
//
// A thread joins its run into an aggregate, learns the state before it, and then scans it in order.
// The loads wait in shared memory meanwhile; if they are too many, they are made again.

// The state after `count` elements from `at`, which this thread loads for itself.
DEVICE State in_order(const Args& a, At at, int count, State state, bool carried) {
  for (; count > 0; count -= ITEMS, at.length += ITEMS) {
    Loads in = {};
    fetch(a, at, least(count, ITEMS), in);
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
      if (j >= count) break;
      const State x = element(a, at, in, j);
      state = carried ? combine(a, state, x) : x;
      carried = true;
    }
  }
  return state;
}

// The blocks that a multiprocessor should hold at once. For a small state, this keeps the compiler
// to 128 registers, where it would spend up to 170 on the path that is rarely taken.
constexpr int RESIDENT = sizeof(State) <= 8 ? 512 / THREADS : 1;

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) kernel(const Args a) {
  const Tile tile = claim_tile(a);
  const Placement me = placement_in(a, tile.group);
  const i64 begin = tile.begin + me.rank * RUN;
  const int count = me.live ? least(tile.size - me.rank * RUN, RUN) : 0;

  BlockExchange block;
  Aggregate own = {};
#pragma unroll 1
  for (int done = 0; done < RUN; done += CHUNK) {
    if (done) __syncthreads();
    block.load(a, me, tile.begin + done);
    block.deliver();
    block.walk<false>(me.at(begin + done), count - done, done == 0,
                      [&](const At& at, const Loads& in, int j, Stores&, bool first) {
                        const Aggregate next = aggregate_of(a, element(a, at, in, j));
                        own = first ? next : join(a, own, next);
                      });
  }

  State state = state_before(a, me, tile, own, [&](State from, bool carried) {
    return in_order(a, me.at(begin), count, from, carried);
  });
  if (!STORES && !tile.last) return;

  if (CHUNK < RUN) __syncthreads();
#pragma unroll 1
  for (int done = 0; done < RUN; done += CHUNK) {
    if (CHUNK < RUN) {
      block.load(a, me, tile.begin + done);
      block.deliver();
    }
    block.walk<true>(me.at(begin + done), count - done, !SEEDED && begin + done == 0,
                     [&](const At& at, const Loads& in, int j, Stores& out, bool first) {
                       const State x = element(a, at, in, j);
                       State next = first ? x : combine(a, state, x);
                       emit(a, at, in, j, EXCLUSIVE ? state : next, out);
                       state = next;
                     });
    block.store(a, me, tile.begin + done);
  }
  if (count > 0 && begin + count == a.extent.length) finish(a, me.at(0), state);
}
