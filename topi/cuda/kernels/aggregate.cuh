// An aggregate summarises consecutive elements of a row, so that a carry can skip them.
// For an associative operator that is their total. Float products use product.cuh instead.

struct Aggregate {
  State total;
};

DEVICE Aggregate aggregate_of(const Args&, const State& x) { return {x}; }

DEVICE Aggregate join(const Args& a, const Aggregate& early, const Aggregate& late) {
  return {combine(a, early.total, late.total)};
}

// Moves `carry` past `aggregate`. Without `carried` nothing came before. This cannot fail.
DEVICE bool advance(const Args& a, State& carry, bool carried, const Aggregate& agg) {
  carry = carried ? combine(a, carry, agg.total) : agg.total;
  return true;
}
