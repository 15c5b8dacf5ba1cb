// A single-pass scan, or a reduction whose order matters. A block takes one tile of its lanes, and
// each thread one run of that tile.
//
// A thread joins its run into a span, learns the state before it, and then scans it in order. The
// loads wait in shared memory meanwhile; if they are too many, they are made again.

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

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) kernel(const Args a) {
  const Tile tile = claim_tile(a);
  const Seat seat = seat_in(a, tile.group);
  const i64 begin = tile.begin + seat.step * RUN;
  const int count = seat.live ? least(tile.size - seat.step * RUN, RUN) : 0;

  Stage stage;
  Span own = {};
#pragma unroll 1
  for (int done = 0; done < RUN; done += CHUNK) {
    if (done) __syncthreads();
    stage.load(a, seat, tile.begin + done);
    stage.deliver();
    stage.walk<false>(seat.at(begin + done), count - done, done == 0,
                      [&](const At& at, const Loads& in, int j, Stores&, bool first) {
                        const Span next = span_of(a, element(a, at, in, j));
                        own = first ? next : join(a, own, next);
                      });
  }

  State state = state_before(a, seat, tile, own, [&](State from, bool carried) {
    return in_order(a, seat.at(begin), count, from, carried);
  });
  if (!STORES && !tile.last) return;

  if (CHUNK < RUN) __syncthreads();
#pragma unroll 1
  for (int done = 0; done < RUN; done += CHUNK) {
    if (CHUNK < RUN) {
      stage.load(a, seat, tile.begin + done);
      stage.deliver();
    }
    stage.walk<true>(seat.at(begin + done), count - done, !SEEDED && begin + done == 0,
                     [&](const At& at, const Loads& in, int j, Stores& out, bool first) {
                       const State x = element(a, at, in, j);
                       State next = first ? x : combine(a, state, x);
                       emit(a, at, in, j, EXCLUSIVE ? state : next, out);
                       state = next;
                     });
    stage.store(a, seat, tile.begin + done);
  }
  if (count > 0 && begin + count == a.extent.length) finish(a, seat.at(0), state);
}
