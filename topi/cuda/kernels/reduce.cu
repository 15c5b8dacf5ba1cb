// A reduction whose order does not matter. The threads of a row take its packs in turn, straight
// from memory. If a row has several tiles, the last one gathers what they all publish.

// The total of the threads below `limit`, for the last of them.
DEVICE Aggregate block_reduce(const Args& a, const Placement& me, const Aggregate& own, int limit) {
  const Aggregate before = block_scan(a, me, own, 0, limit);
  return me.rank && me.between(limit - 1, limit) ? join(a, before, own) : own;
}

// Joins the `count` elements of a pack into `total`. Their only stores are of the fault flag.
DEVICE void absorb(const Args& a, const At& at, const Loads& in, int count, Aggregate& total,
                   bool starts) {
  Stores out;
#pragma unroll
  for (int j = 0; j < ITEMS; ++j) {
    if (j >= count) break;
    const Aggregate next = aggregate_of(a, element(a, at, in, j));
    total = starts && j == 0 ? next : join(a, total, next);
    State state = total_of(a, total);
    emit(a, at, in, j, state, out);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const Tile tile = claim_tile(a);
  const Placement me = placement_in(a, tile.group);
  const int round = ITEMS << me.along_log2, mine = me.rank * ITEMS;

  Aggregate total = {};
  for (int done = mine; me.live && done < tile.size; done += UNROLL * round) {
    Loads in[UNROLL] = {};
#pragma unroll
    for (int k = 0; k < UNROLL; ++k) {
      const int offset = done + k * round, count = least(tile.size - offset, ITEMS);
      if (count > 0) fetch(a, me.at(tile.begin + offset), count, in[k]);
    }
#pragma unroll
    for (int k = 0; k < UNROLL; ++k) {
      const int offset = done + k * round, count = tile.size - offset;
      const At at = me.at(tile.begin + offset);
      if (count >= ITEMS) {
        absorb(a, at, in[k], ITEMS, total, k == 0 && done == mine);
      } else {
        absorb(a, at, in[k], count, total, k == 0 && done == mine);
      }
    }
  }
  int limit = (least(tile.size, round) + ITEMS - 1) / ITEMS;
  total = block_reduce(a, me, total, limit);

  if (CHAINED && a.grid.tiles > 1) {
    if (me.between(limit - 1, limit)) publish(record(a, me, tile, tile.number), total);
    if (!tile.last) return;
    limit = (a.grid.tiles + REACH - 1) / REACH;
    const int first = me.rank * REACH, count = count_between(first, a.grid.tiles, REACH);
    if (me.between(0, limit)) total = gather(a, me, tile, first, count);
    total = block_reduce(a, me, total, limit);
  }
  if (me.between(limit - 1, limit)) {
    finish(a, me.at(0), advanced(a, start(a, me.at(0)), bool(SEEDED), total));
  }
}
