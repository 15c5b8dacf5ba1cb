// Decoupled look-back that gives the same bits on every run.
//
// A tile publishes the span of its own elements, and later the prefix that includes them. To find
// its carry, a tile takes the nearest prefix and folds the spans after it strictly left to right.
// Every prefix is made by that same fold, so it does not matter which one was nearest.
//
// Each 64-bit word of a slot holds 32 bits of the value and the status that they belong to. A word
// is written at once, so no flag can be seen before its value, and no fence is needed.

enum Status : u32 { EMPTY, AGGREGATE, PREFIX };

constexpr int WINDOW = 64;  // the most tiles that a block looks back over
constexpr int SLOT_WORDS = Words<Span>::COUNT;

DEVICE void publish(volatile u64* slot, Status status, const Span& span) {
  Words<Span> words = {};
  words.value = span;
#pragma unroll
  for (int k = 0; k < SLOT_WORDS; ++k) slot[k] = u64(status) << 32 | words.word[k];
}

DEVICE void publish_prefix(volatile u64* slot, const State& prefix) {
  Span span = {};
  span.total = prefix;
  publish(slot, PREFIX, span);
}

// Waits until `slot` holds a whole value.
DEVICE Status await(const volatile u64* slot, Span& span) {
  for (;;) {
    u64 seen[SLOT_WORDS];
#pragma unroll
    for (int k = 0; k < SLOT_WORDS; ++k) seen[k] = slot[k];
    const Status status = Status(seen[0] >> 32);
    bool whole = status != EMPTY;
    Words<Span> words;
#pragma unroll
    for (int k = 0; k < SLOT_WORDS; ++k) {
      whole &= seen[k] >> 32 == status;
      words.word[k] = u32(seen[k]);
    }
    if (whole) {
      span = words.value;
      return status;
    }
  }
}

// Finds, for the threads that `lead` a lane, the state before `tile`. The whole block takes part,
// each thread watching one earlier tile of one lane. A lane's slots are `pitch` words apart.
// `window` has a span per thread, and `nearest` holds WINDOW for each lane.
DEVICE State look_back(const Args& a, const Seat& seat, bool lead, i64 tile, const u64* slot,
                       i64 pitch, Span* window, int* nearest) {
  const int lane = seat.first, back = threadIdx.x / seat.across;
  bool watching = seat.live && back < WINDOW && back < tile;
  State carry = {};
  do {
    if (watching && await(slot - (back + 1) * pitch, window[threadIdx.x]) == PREFIX) {
      atomicMin(&nearest[lane], back);
      watching = false;
    }
    __syncthreads();
    if (lead && nearest[lane] < WINDOW) {
      const int depth = nearest[lane];
      carry = window[depth * seat.across + lane].total;
      bool right = true;
#pragma unroll 4
      for (int k = depth - 1; k >= 0; --k) {
        right &= advance(a, carry, true, window[k * seat.across + lane]);
      }
      // A tile that cannot be skipped publishes its prefix when it has been through its elements.
      lead = !right;
    }
  } while (__syncthreads_or(lead));
  return carry;
}
