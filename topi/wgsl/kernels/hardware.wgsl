// Sums and products of $F on the device's own units. Each operand passes through a zero of its own,
// or the compiler would drop x * 0, x - x and the error term of a two-sum.

fn hidden_$F(x: $U, zero: u32) -> $F { return bitcast<$F>(x ^ $U(zero)); }

fn add_$F(x: $U, y: $U) -> $U {
  return bitcast<$U>(hidden_$F(x, a.turn.zero0) + hidden_$F(y, a.turn.zero1));
}

fn multiply_$F(x: $U, y: $U) -> $U {
  return bitcast<$U>(hidden_$F(x, a.turn.zero0) * hidden_$F(y, a.turn.zero1));
}
