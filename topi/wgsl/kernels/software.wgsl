// Sums and products of f64 in integers, for a device that has no such type. The bits are the same.

fn add_f64(x: u64, y: u64) -> u64 {
  let larger = select(x, y, abs_f64(y) > abs_f64(x));
  let smaller = x ^ y ^ larger;
  let big = unpack_f64(larger);
  let small = unpack_f64(smaller);
  let shift = u32(clamp(big.exponent - small.exponent, 0, 63));
  let aligned = (small.significand << 9u) >> shift;
  let term = aligned | wide(u32((aligned << shift) != (small.significand << 9u)));
  let sum = (big.significand << 9u) + select(term, 0lu - term, (x ^ y) >= SIGN_f64);
  let sign = select(larger, x & y, sum == 0lu) & SIGN_f64;
  let special = select(larger, NAN_f64, (x ^ y) == SIGN_f64);
  return select(pack_f64(sign, big.exponent - 9, sum), special, abs_f64(larger) >= INFINITY_f64);
}

fn multiply_f64(x: u64, y: u64) -> u64 {
  let left = unpack_f64(x);
  let right = unpack_f64(y);
  let inexact = (left.significand << 11u) * (right.significand << 11u) != 0lu;
  let product = multiply_high(left.significand << 11u, right.significand << 11u);
  let finite = pack_f64(0lu, left.exponent + right.exponent + 42, product | wide(u32(inexact)));
  let huge = is_infinite_f64(x) | is_infinite_f64(y);
  let invalid = (huge & (is_zero_f64(x) | is_zero_f64(y))) | !ordered_f64(x, y);
  return select(select(finite, INFINITY_f64, huge) | ((x ^ y) & SIGN_f64), NAN_f64, invalid);
}
