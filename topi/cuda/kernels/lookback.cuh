// Decoupled look-back that gives the same bits on every run.
//
// A tile publishes the span of its own elements as soon as it has it. One tile in every `period` is
// an anchor, and instead publishes the state after it. To find its carry, a tile joins the last
// anchor and the spans since, in a tree whose shape depends on the tile's number alone.
//
// In a scan that may overflow, each tile also publishes the state after it, in a second record.
// That is awaited only if the tile's span cannot be skipped.

__shared__ State carries[COLUMNS ? WARP : 1];

// The state before a tile other than the first. Step 0 watches the anchor, and each later step
// REACH tiles.
DEVICE State look_back(const Args& a, const Seat& seat, const Tile& tile) {
  const int spans = (tile.number - 1) % u32(a.grid.period);
  const int limit = 1 + (spans + REACH - 1) / REACH;
  const i64 anchor = tile.number - 1 - spans;
  const i64 watched = seat.step ? anchor + 1 + (seat.step - 1) * REACH : anchor;
  const int count = seat.step ? count_between(watched, tile.number, REACH) : 1;
  Span own = {};
  if (seat.between(0, limit)) own = gather(a, seat, tile, watched, count);

  const Span before = scan_steps(a, seat, own, 0, limit);
  const Ends ends = spread(a, seat, own, before, limit, State{}, false, [&](State, bool) {
    if (seat.step == 0) return own.total;
    Words<Span> after;
    while (!peek(record(a, seat, tile, watched + count - 1) + RECORD_WORDS, after)) continue;
    return after.value.total;
  });
  if (seat.step == limit - 1) carries[seat.lane] = ends.after;
  __syncthreads();
  return carries[seat.lane];
}

// The state before this thread's run, whose span is `own`. `redo` is as in `spread`.
template <class Redo>
DEVICE State state_before(const Args& a, const Seat& seat, const Tile& tile, const Span& own,
                          Redo redo) {
  const int limit = (tile.size + RUN - 1) / RUN;
  const bool anchor = tile.number % u32(a.grid.period) == 0;
  const bool publishes = !tile.last && seat.between(limit - 1, limit);
  const Span before = scan_steps(a, seat, own, 0, limit);
  if (publishes && !anchor) publish(record(a, seat, tile, tile.number), join(a, before, own));

  State carry = {};
  if (!(STORES || REDOES || anchor || tile.last)) return carry;  // nothing would read it
  if (tile.number > 0) {
    carry = look_back(a, seat, tile);
  } else if (seat.live) {
    carry = start(a, seat.at(0));
  }
  const Ends ends = spread(a, seat, own, before, limit, carry, SEEDED || tile.number > 0, redo);
  if (publishes && (anchor || REDOES)) {
    u64* to = record(a, seat, tile, tile.number) + (anchor ? 0 : RECORD_WORDS);
    publish(to, span_of(a, ends.after));
  }
  return ends.before;
}
