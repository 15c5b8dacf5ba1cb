// The tiles of a lane, and how their blocks talk. Scratch memory, all zero at the launch, holds a
// ticket counter and then RECORDS records for each tile and lane.
//
// Each 64-bit word of a record holds 32 bits of a span, and a flag. A word is written at once, so no
// flag can be seen before its value, and no fence is needed.

constexpr int RECORD_WORDS = Words<Span>::COUNT;
constexpr int RECORDS = REDOES ? 2 : 1;
constexpr u64 PUBLISHED = u64(1) << 32;

struct Tile {
  u32 number, group;
  i64 begin;
  int size;  // in elements of each lane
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

// The first record of tile `number` of this thread's lane.
DEVICE u64* record(const Args& a, const Seat& seat, const Tile& tile, i64 number) {
  const i64 index = ((number * a.grid.groups + tile.group) << seat.across_log2) + seat.lane;
  return a.scratch + HEADER_WORDS + index * (RECORDS * RECORD_WORDS);
}

DEVICE void publish(volatile u64* to, const Span& span) {
  Words<Span> words = {};
  words.value = span;
#pragma unroll
  for (int k = 0; k < RECORD_WORDS; ++k) to[k] = PUBLISHED | words.word[k];
}

// Whether the whole record has been published.
DEVICE bool peek(const volatile u64* from, Words<Span>& words) {
  u64 flags = PUBLISHED;
#pragma unroll
  for (int k = 0; k < RECORD_WORDS; ++k) {
    const u64 word = from[k];
    flags &= word;
    words.word[k] = u32(word);
  }
  return flags;
}

// Waits for `count` tiles from `number` on, at least one and at most REACH, and joins their spans.
DEVICE Span gather(const Args& a, const Seat& seat, const Tile& tile, i64 number, int count) {
  Words<Span> seen[REACH] = {};
  for (bool whole = false; !whole;) {
    whole = true;
#pragma unroll
    for (int k = 0; k < REACH; ++k) {
      if (k < count) whole &= peek(record(a, seat, tile, number + k), seen[k]);
    }
  }
  Span span = seen[0].value;
#pragma unroll
  for (int k = 1; k < REACH; ++k) {
    if (k < count) span = join(a, span, seen[k].value);
  }
  return span;
}
