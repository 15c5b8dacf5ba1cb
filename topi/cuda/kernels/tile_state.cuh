// Handing out tiles, and publishing their aggregates. Scratch memory, all zero at the launch, holds
// a ticket counter and then RECORDS records for each tile and row.
//
// Each 64-bit word of a record holds 32 bits of an aggregate, and a flag. A word is written at
// once, so no flag can be seen before its value, and no fence is needed.

constexpr int RECORD_WORDS = Words<Aggregate>::COUNT;
constexpr int RECORDS = REDOES ? 2 : 1;
constexpr u64 PUBLISHED = u64(1) << 32;

struct Tile {
  u32 number, group;
  i64 begin;
  int size;  // in elements of each row
  bool last;
};

__shared__ u32 ticket;

// Tiles go out in the order in which blocks begin, so none waits for a block that has not.
DEVICE Tile claim_tile(const Args& a) {
  u32 number = 0, group = blockIdx.x;
  if (CHAINED && a.grid.tiles > 1) {
    if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<u32*>(a.scratch), 1u);
    __syncthreads();
    number = ticket / u32(a.grid.groups);
    group = ticket - number * u32(a.grid.groups);
  }
  const i64 begin = number * a.grid.tile_size;
  const int size = count_between(begin, a.extent.length, a.grid.tile_size);
  return {number, group, begin, size, !CHAINED || number == a.grid.tiles - 1};
}

// The first record of tile `number` of this thread's row.
DEVICE u64* record(const Args& a, const Placement& me, const Tile& tile, i64 number) {
  const i64 index = ((number * a.grid.groups + tile.group) << me.across_log2) + me.row;
  return a.scratch + HEADER_WORDS + index * (RECORDS * RECORD_WORDS);
}

DEVICE void publish(volatile u64* to, const Aggregate& agg) {
  Words<Aggregate> words = {};
  words.value = agg;
#pragma unroll
  for (int k = 0; k < RECORD_WORDS; ++k) to[k] = PUBLISHED | words.word[k];
}

// Whether the whole record has been published.
DEVICE bool peek(const volatile u64* from, Words<Aggregate>& words) {
  u64 flags = PUBLISHED;
#pragma unroll
  for (int k = 0; k < RECORD_WORDS; ++k) {
    const u64 word = from[k];
    flags &= word;
    words.word[k] = u32(word);
  }
  return flags;
}

// Waits for `count` tiles (1 to REACH) that start at tile `from`, and joins their aggregates.
DEVICE Aggregate gather(const Args& a, const Placement& me, const Tile& tile, i64 from, int count) {
  Words<Aggregate> seen[REACH] = {};
  for (bool whole = false; !whole;) {
    whole = true;
#pragma unroll
    for (int k = 0; k < REACH; ++k) {
      if (k < count) whole &= peek(record(a, me, tile, from + k), seen[k]);
    }
  }
  Aggregate agg = seen[0].value;
#pragma unroll
  for (int k = 1; k < REACH; ++k) {
    if (k < count) agg = join(a, agg, seen[k].value);
  }
  return agg;
}
