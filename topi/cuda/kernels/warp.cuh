// What one warp does with a strip: a stretch of its lanes, taken a round of packs at a time.
//
// A thread's position in the warp is (other lanes, step, neighbouring lanes), the last varying
// fastest. On the last axis a lane's packs lie side by side. On an inner axis the neighbouring
// lanes do, so accesses coalesce with no transpose. Nothing is ever padded: a thread that has no
// elements combines nothing.

struct Seat {
  i64 outer, inner;
  bool live;    // whether the lane exists
  int across;   // neighbouring lanes
  int along;    // threads that share the lane
  int step;     // which of those this is
  int first;    // the position in the warp of step 0

  DEVICE At at(i64 length) const { return {outer, length, inner}; }
  DEVICE int position(int of_step) const { return first + of_step * across; }
  DEVICE int count(i64 begin, i64 end) const { return live ? count_between(begin, end, ITEMS) : 0; }
};

// The seat of this thread in a warp that works on the given group of lanes.
DEVICE Seat seat_in(const Args& a, i64 group) {
  const int across_log2 = COLUMNS ? a.grid.across_log2 : 0;
  const int along_log2 = TILED ? 5 - across_log2 : a.grid.along_log2;
  const int position = threadIdx.x % WARP;
  Seat seat;
  seat.across = 1 << across_log2;
  seat.along = 1 << along_log2;
  seat.step = (position >> across_log2) & (seat.along - 1);
  seat.first = position - seat.step * seat.across;
  const i64 lane = group * (WARP >> along_log2) +
                   (position >> (across_log2 + along_log2) << across_log2) +
                   (position & (seat.across - 1));
  seat.live = lane < a.extent.outer * a.extent.inner;
  seat.outer = COLUMNS ? lane / a.extent.inner : lane;
  seat.inner = COLUMNS ? lane - seat.outer * a.extent.inner : 0;
  return seat;
}

// The last step that has an element in the round that begins at `base`.
DEVICE int last_step(const Seat& seat, i64 base, i64 end) {
  return (count_between(base, end, seat.along * ITEMS) - 1) / ITEMS;
}

// Loads the packs of BATCH rounds, so that they are all in flight together.
DEVICE void fetch_batch(const Args& a, const Seat& seat, i64 base, i64 end, Loads (&in)[BATCH]) {
#pragma unroll
  for (int b = 0; b < BATCH; ++b) {
    const i64 mine = base + (b * seat.along + seat.step) * ITEMS;
    fetch(a, seat.at(mine), seat.count(mine, end), in[b]);
  }
}

DEVICE Span span_of_pack(const Args& a, const At& at, const Loads& in, int count) {
  Span span = {};
#pragma unroll
  for (int j = 0; j < ITEMS; ++j) {
    if (j >= count) break;
    const Span next = span_of(a, element(a, at, in, j));
    span = j ? join(a, span, next) : next;
  }
  return span;
}

// Gives each thread the span of its own step and all those before it.
DEVICE Span scan_steps(const Args& a, const Seat& seat, Span span, bool has_elements) {
#pragma unroll
  for (int gap = 1; gap < WARP; gap *= 2) {
    if (gap >= seat.along) break;
    const Span early = shuffle(span, seat.position(seat.step - gap));
    if (has_elements && seat.step >= gap) span = join(a, early, span);
  }
  return span;
}

// The span of [begin, end), which is not empty. A reduction makes its per-element stores here.
DEVICE Span summarise(const Args& a, const Seat& seat, i64 begin, i64 end) {
  const int round = seat.along * ITEMS;
  Span total = {};
  for (i64 batch = begin; batch < end; batch += BATCH * round) {
    Loads in[BATCH] = {};
    fetch_batch(a, seat, batch, end, in);
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const i64 base = batch + b * round;
      if (base >= end) break;
      const At at = seat.at(base + seat.step * ITEMS);
      const int count = seat.count(at.length, end);
      Span span = span_of_pack(a, at, in[b], count);
      if (REDUCTION) {
        Stores out = {};
#pragma unroll
        for (int j = 0; j < ITEMS; ++j) {
          if (j < count) emit(a, at, in[b], j, span.total, out);
        }
        flush(a, at, in[b], out);
      }
      // Where order does not matter, each thread keeps its own total until the end.
      if (!COMMUTATIVE) {
        span = shuffle(scan_steps(a, seat, span, count), seat.position(last_step(seat, base, end)));
      }
      if (COMMUTATIVE ? count : seat.live) total = base == begin ? span : join(a, total, span);
    }
  }
  if (!COMMUTATIVE) return total;
  total = scan_steps(a, seat, total, seat.count(begin + seat.step * ITEMS, end));
  return shuffle(total, seat.position(last_step(seat, begin, end)));
}

// The state before this thread's pack, found by passing the carry from step to step.
DEVICE State relay(const Args& a, const Seat& seat, const At& at, const Loads& in, int count,
                   State carry, bool carried) {
  for (int turn = 0; turn < seat.along - 1; ++turn) {
    State state = carry;
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
      if (seat.step != turn || j >= count) break;
      const State x = element(a, at, in, j);
      state = carried || turn || j ? combine(a, state, x) : x;
    }
    state = shuffle(state, seat.position(turn));
    if (seat.step > turn) carry = state;
  }
  return carry;
}

// Scans and stores [begin, end), and returns the state after it. Without `carried` the strip
// begins its lane, and `carry` is only what an exclusive scan puts first.
DEVICE State sweep(const Args& a, const Seat& seat, i64 begin, i64 end, State carry, bool carried) {
  const int round = seat.along * ITEMS;
  for (i64 batch = begin; batch < end; batch += BATCH * round) {
    Loads in[BATCH] = {};
    fetch_batch(a, seat, batch, end, in);
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const i64 base = batch + b * round;
      if (base >= end) break;
      const At at = seat.at(base + seat.step * ITEMS);
      const int count = seat.count(at.length, end);

      State state = carry;
      if (seat.along > 1) {
        const Span through = scan_steps(a, seat, span_of_pack(a, at, in[b], count), count);
        const Span before = shuffle(through, seat.position(seat.step - 1));
        const bool right = !(seat.step && count) || advance(a, state, carried, before);
        if (PRODUCTS && __any_sync(WHOLE_WARP, !right)) {
          state = relay(a, seat, at, in[b], count, carry, carried);
        }
      }

      Stores out = {};
#pragma unroll
      for (int j = 0; j < ITEMS; ++j) {
        if (j >= count) break;
        const State x = element(a, at, in[b], j);
        State next = j || carried || seat.step ? combine(a, state, x) : x;
        emit(a, at, in[b], j, EXCLUSIVE ? state : next, out);
        state = next;
      }
      flush(a, at, in[b], out);
      carry = seat.along > 1 ? shuffle(state, seat.position(last_step(seat, base, end))) : state;
      carried = true;
    }
  }
  return carry;
}
