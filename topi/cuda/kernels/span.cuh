// A span stands for a run of a lane's elements: enough to move a carry past them without them.
// For an associative operator that is their total. Float products use product.cuh instead.

struct Span {
  State total;
};

DEVICE Span span_of(const Args&, const State& x) { return {x}; }

DEVICE Span join(const Args& a, const Span& early, const Span& late) {
  return {combine(a, early.total, late.total)};
}

// Moves `carry` past `span`. Without `carried` nothing came before. This cannot fail.
DEVICE bool advance(const Args& a, State& carry, bool carried, const Span& span) {
  carry = carried ? combine(a, carry, span.total) : span.total;
  return true;
}
