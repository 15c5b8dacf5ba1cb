// A reduction whose order does not matter. The steps of a lane take its packs in turn, straight from
// memory. If a lane has several tiles, the last one gathers what they all publish.

// The total of the steps below `limit`, for the last of them.
DEVICE Span total_of_steps(const Args& a, const Seat& seat, const Span& own, int limit) {
  const Span before = scan_steps(a, seat, own, 0, limit);
  return seat.step && seat.between(limit - 1, limit) ? join(a, before, own) : own;
}

// Joins the `count` elements of a pack into `total`. Their only stores are of the fault flag.
DEVICE void absorb(const Args& a, const At& at, const Loads& in, int count, Span& total,
                   bool starts) {
  Stores out;
#pragma unroll
  for (int j = 0; j < ITEMS; ++j) {
    if (j >= count) break;
    const Span next = span_of(a, element(a, at, in, j));
    total = starts && j == 0 ? next : join(a, total, next);
    emit(a, at, in, j, total.total, out);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const Tile tile = claim_tile(a);
  const Seat seat = seat_in(a, tile.group);
  const int round = ITEMS << seat.along_log2, mine = seat.step * ITEMS;

  Span total = {};
  for (int done = mine; seat.live && done < tile.size; done += UNROLL * round) {
    Loads in[UNROLL] = {};
#pragma unroll
    for (int k = 0; k < UNROLL; ++k) {
      const int offset = done + k * round, count = least(tile.size - offset, ITEMS);
      if (count > 0) fetch(a, seat.at(tile.begin + offset), count, in[k]);
    }
#pragma unroll
    for (int k = 0; k < UNROLL; ++k) {
      const int offset = done + k * round, count = tile.size - offset;
      const At at = seat.at(tile.begin + offset);
      if (count >= ITEMS) {
        absorb(a, at, in[k], ITEMS, total, k == 0 && done == mine);
      } else {
        absorb(a, at, in[k], count, total, k == 0 && done == mine);
      }
    }
  }
  int limit = (least(tile.size, round) + ITEMS - 1) / ITEMS;
  total = total_of_steps(a, seat, total, limit);

  if (CHAINED && a.grid.tiles > 1) {
    if (seat.between(limit - 1, limit)) publish(record(a, seat, tile, tile.number), total);
    if (!tile.last) return;
    limit = (a.grid.tiles + REACH - 1) / REACH;
    const int first = seat.step * REACH, count = count_between(first, a.grid.tiles, REACH);
    if (seat.between(0, limit)) total = gather(a, seat, tile, first, count);
    total = total_of_steps(a, seat, total, limit);
  }
  if (seat.between(limit - 1, limit)) {
    State state = start(a, seat.at(0));
    advance(a, state, SEEDED, total);
    finish(a, seat.at(0), state);
  }
}
