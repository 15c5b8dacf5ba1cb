// Decoupled look-back that gives the same bits on every run.
//
// A tile publishes the aggregate of its own elements as soon as it has it. One tile in every
// `period` is a checkpoint, and instead publishes its inclusive prefix. To find its carry, a tile
// joins the last checkpoint and the aggregates since, in a tree that depends on its number alone.
//
// In a scan that may overflow, each tile also publishes the state after it, in a second record.
// That is awaited only if the tile's aggregate cannot be skipped.

__shared__ State carries[COLUMNS ? WARP : 1];

// The state before a tile other than the first. Rank 0 watches the checkpoint, and each later rank
// REACH tiles.
DEVICE State look_back(const Args& a, const Placement& me, const Tile& tile) {
  const int aggregates = (tile.number - 1) % u32(a.grid.period);
  const int limit = 1 + (aggregates + REACH - 1) / REACH;
  const i64 checkpoint = tile.number - 1 - aggregates;
  const i64 watched = me.rank ? checkpoint + 1 + (me.rank - 1) * REACH : checkpoint;
  const int count = me.rank ? count_between(watched, tile.number, REACH) : 1;
  Aggregate own = {};
  if (me.between(0, limit)) own = gather(a, me, tile, watched, count);

  const Aggregate before = block_scan(a, me, own, 0, limit);
  const Ends ends = spread(a, me, own, before, limit, State{}, false, [&](State, bool) {
    if (me.rank == 0) return total_of(a, own);
    Words<Aggregate> after;
    while (!peek(record(a, me, tile, watched + count - 1) + RECORD_WORDS, after)) continue;
    return total_of(a, after.value);
  });
  if (me.rank == limit - 1) carries[me.row] = ends.after;
  __syncthreads();
  return carries[me.row];
}

// The state before this thread's run, whose aggregate is `own`. `redo` is as in `spread`.
template <class Redo>
DEVICE State state_before(const Args& a, const Placement& me, const Tile& tile,
                          const Aggregate& own, Redo redo) {
  const int limit = (tile.size + RUN - 1) / RUN;
  const bool checkpoint = tile.number % u32(a.grid.period) == 0;
  const bool publishes = !tile.last && me.between(limit - 1, limit);
  const Aggregate before = block_scan(a, me, own, 0, limit);
  if (publishes && !checkpoint) publish(record(a, me, tile, tile.number), join(a, before, own));

  State carry = {};
  if (!(STORES || REDOES || checkpoint || tile.last)) return carry;  // nothing would read it
  if (tile.number > 0) {
    carry = look_back(a, me, tile);
  } else if (me.live) {
    carry = start(a, me.at(0));
  }
  const Ends ends = spread(a, me, own, before, limit, carry, SEEDED || tile.number > 0, redo);
  if (publishes && (checkpoint || REDOES)) {
    u64* to = record(a, me, tile, tile.number) + (checkpoint ? 0 : RECORD_WORDS);
    publish(to, aggregate_of(a, ends.after));
  }
  return ends.before;
}
