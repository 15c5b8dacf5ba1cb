// Aggregates for a state with float64 products, which regrouping could overflow or flush to zero.
//
// An aggregate also bounds the magnitudes that were met on the way. `advance` uses them to tell
// whether skipping the aggregate gives what multiplying in order would, and fails if not; the
// caller then goes through the elements. That is needed only while a product crosses an end of
// float64's range. Once it has become zero, infinite or NaN, or is too small for the factors to
// change it, just their signs and classes matter, and those regroup exactly.

// A magnitude is the high word of a float64 without its sign: nearly 2^20 * (log2|x| + 1023).
constexpr int OCTAVE = 1 << 20;
constexpr int UNITY = 1023 * OCTAVE;
constexpr int INFINITE = 2047 * OCTAVE;
constexpr int MARGIN = 16 * OCTAVE;  // covers the error of adding magnitudes to multiply

DEVICE int magnitude(f64 x) { return int(bit_cast<u64>(x) >> 32) & 0x7fffffff; }
DEVICE f64 with_magnitude(u32 high) { return bit_cast<f64>(u64(high) << 32); }
DEVICE bool absorbs(f64 x) { return x == 0 || magnitude(x) >= INFINITE; }

// The magnitude of a product, held between those of zero and infinity.
DEVICE int times(int x, int y) {
  return UNITY + least(greatest(x - UNITY + (y - UNITY), -UNITY), UNITY);
}

struct Bounds {
  int low, high;          // of the aggregate's prefixes
  int smallest, largest;  // of its elements
};

struct Aggregate {
  State total;
  State classes;  // the total if every finite factor but zero were 1 or -1
  Bounds bounds[PRODUCTS];
};

DEVICE Aggregate aggregate_of(const Args&, const State& x) {
  Aggregate agg = {x, x, {}};
#pragma unroll
  for (int k = 0; k < PRODUCTS; ++k) {
    f64& factor = product(agg.classes, k);
    const int size = magnitude(factor);
    agg.bounds[k] = {size, size, size, size};
    if (!absorbs(factor)) factor = copysign(1.0, factor);
  }
  return agg;
}

DEVICE Aggregate join(const Args& a, Aggregate early, const Aggregate& late) {
  Aggregate agg = {combine(a, early.total, late.total), combine(a, early.classes, late.classes), {}};
#pragma unroll
  for (int k = 0; k < PRODUCTS; ++k) {
    const Bounds x = early.bounds[k], y = late.bounds[k];
    const int scale = magnitude(product(early.total, k));
    // The late prefixes count both scaled and as they are, since the operator may restart.
    agg.bounds[k] = {least(x.low, least(y.low, times(scale, y.low))),
                      greatest(x.high, greatest(y.high, times(scale, y.high))),
                      least(x.smallest, y.smallest), greatest(x.largest, y.largest)};
  }
  return agg;
}

DEVICE bool normal(int low, int high) { return low > MARGIN && high < 2 * UNITY - MARGIN; }

// Moves `carry` past `aggregate`, or fails and leaves it unspecified.
DEVICE bool advance(const Args& a, State& carry, bool carried, const Aggregate& agg) {
  State moved = carried ? combine(a, carry, agg.total) : agg.total;
  bool right = true;
#pragma unroll
  for (int k = 0; k < PRODUCTS; ++k) {
    const Bounds b = agg.bounds[k];
    const f64 x = carried ? product(carry, k) : 1.0;
    const int size = magnitude(x);
    if (normal(b.low, b.high) &&
        (absorbs(x) || (normal(size, size) && normal(times(size, b.low), times(size, b.high))))) {
      continue;
    }
    const bool stuck = b.largest < INFINITE && x * with_magnitude(b.smallest) == x &&
                       x * with_magnitude(b.largest + 1) == x;
    // The classes will not do if the operator restarts, which is when it forgets a NaN.
    State poisoned = carry;
    product(poisoned, k) = with_magnitude(0x7ff80000);
    poisoned = combine(a, poisoned, agg.classes);
    right &= carried && (absorbs(x) || stuck) && product(poisoned, k) != product(poisoned, k);
    State kept = combine(a, carry, agg.classes);
    product(moved, k) = product(kept, k);
  }
  carry = moved;
  return right;
}
