// IEEE arithmetic on the bits of an $F, but for sums and products. A driver may assume that no value
// is NaN or infinite, and may divide, take roots and convert only roughly, so this is all in integers.

const SIGN_$F: $U = $SIGN;
const INFINITY_$F: $U = $INFINITY;
const NAN_$F: $U = $NAN;
const ONE_$F: $U = $ONE;
const FRACTION_$F: $U = $FRACTION;

fn abs_$F(x: $U) -> $U { return x & ~SIGN_$F; }
fn negative_$F(x: $U) -> $U { return x ^ SIGN_$F; }
fn copysign_$F(x: $U, y: $U) -> $U { return abs_$F(x) | (y & SIGN_$F); }
fn subtract_$F(x: $U, y: $U) -> $U { return add_$F(x, negative_$F(y)); }

fn is_nan_$F(x: $U) -> bool { return abs_$F(x) > INFINITY_$F; }
fn is_infinite_$F(x: $U) -> bool { return abs_$F(x) == INFINITY_$F; }
fn is_zero_$F(x: $U) -> bool { return abs_$F(x) == 0; }
fn ordered_$F(x: $U, y: $U) -> bool { return !(is_nan_$F(x) | is_nan_$F(y)); }

// An unsigned integer that is in the order of the values, and is the same for both zeros.
fn rank_$F(x: $U) -> $U { return select(SIGN_$F + x, SIGN_$F - abs_$F(x), x >= SIGN_$F); }

fn less_$F(x: $U, y: $U) -> bool { return ordered_$F(x, y) & (rank_$F(x) < rank_$F(y)); }
fn less_equal_$F(x: $U, y: $U) -> bool { return ordered_$F(x, y) & (rank_$F(x) <= rank_$F(y)); }
fn equal_$F(x: $U, y: $U) -> bool { return ordered_$F(x, y) & (rank_$F(x) == rank_$F(y)); }
fn not_equal_$F(x: $U, y: $U) -> bool { return !equal_$F(x, y); }

fn field_$F(x: $U) -> i32 { return i32(u32(abs_$F(x) >> ${DIGITS}u)); }

// significand * 2^exponent, where the significand's leading bit is bit $DIGITS.
struct Parts_$F {
  exponent: i32,
  significand: $U,
}

fn unpack_$F(x: $U) -> Parts_$F {
  let digits = (x & FRACTION_$F) | select($U(0), FRACTION_$F + 1, field_$F(x) > 0);
  let shift = leading_zeros_$U(digits | 1) - ($WIDTH - 1 - $DIGITS);
  return Parts_$F(max(field_$F(x), 1) - $BIAS - $DIGITS - i32(shift), digits << shift);
}

// The float nearest significand * 2^exponent. If digits were lost, the last one kept must be set.
fn pack_$F(sign: $U, exponent: i32, significand: $U) -> $U {
  let zeros = leading_zeros_$U(significand | 1);
  let digits = significand << zeros;
  let field = exponent - i32(zeros) + ($WIDTH - 1 + $BIAS);
  let dropped = u32(($WIDTH - 1 - $DIGITS) + max(1 - field, 0));
  let kept = (digits >> (dropped - 1u)) >> 1u;
  let up = ((digits << ($WIDTH - dropped)) | (kept & 1)) > SIGN_$F;
  let rounded = ($U(u32(max(field - 1, 0))) << ${DIGITS}u) + kept + $U(u32(up));
  let bounded = select(rounded, INFINITY_$F, field > 2 * $BIAS);
  return sign | select(bounded, $U(0), (significand == 0) | (dropped > $WIDTH));
}

// Of any 64-bit significand.
fn pack_wide_$F(negative: bool, exponent: i32, significand: u64) -> $U {
  let excess = u32(max(64 - $WIDTH - i32(leading_zeros_u64(significand)), 0));
  let kept = significand >> excess;
  let sticky = $U(u32((kept << excess) != significand));
  return pack_$F(select($U(0), SIGN_$F, negative), exponent + i32(excess), $U(kept) | sticky);
}

fn from_unsigned_$F(x: u64) -> $U { return pack_wide_$F(false, 0, x); }

fn from_signed_$F(x: u64) -> $U {
  let negative = less_i64(x, 0lu);
  return pack_wide_$F(negative, 0, select(x, 0lu - x, negative));
}

fn from_${OTHER}_$F(x: $OTHER_U) -> $U {
  let parts = unpack_$OTHER(x);
  let finite = pack_wide_$F(false, parts.exponent, u64(parts.significand));
  let size = select(select(finite, INFINITY_$F, is_infinite_$OTHER(x)), NAN_$F, is_nan_$OTHER(x));
  return size | select($U(0), SIGN_$F, x >= SIGN_$OTHER);
}

// Of a value that is in range.
fn to_integer_$F(x: $U) -> u64 {
  let parts = unpack_$F(x);
  let raised = u64(parts.significand) << u32(clamp(parts.exponent, 0, 63));
  let size = raised >> u32(clamp(-parts.exponent, 0, 63));
  return select(size, 0lu - size, x >= SIGN_$F);
}

fn trunc_$F(x: $U) -> $U {
  let exponent = field_$F(x) - $BIAS;
  let whole = x & ~(FRACTION_$F >> u32(clamp(exponent, 0, $DIGITS)));
  return select(whole, x & SIGN_$F, exponent < 0);
}

fn floor_$F(x: $U) -> $U {
  let whole = trunc_$F(x);
  return select(whole, subtract_$F(whole, ONE_$F), (whole != x) & (x >= SIGN_$F));
}

fn ceil_$F(x: $U) -> $U { return negative_$F(floor_$F(negative_$F(x))); }

fn rint_$F(x: $U) -> $U {
  let rounder = $U(u32($BIAS + $DIGITS)) << ${DIGITS}u;  // its last place is 1
  let whole = subtract_$F(add_$F(abs_$F(x), rounder), rounder);
  return select(x, copysign_$F(whole, x), abs_$F(x) < rounder);
}

// Long division of significands. The remainder is kept under twice the divisor.
struct Division_$F {
  quotient: $U,
  remainder: $U,
}

// The leading bits of a significand, roughly.
fn rough_$F(x: $U) -> f32 { return f32(u32(x >> ${ROUGH}u)); }

// With `count` more bits, up to 14. The driver's own quotient, made a little small, is within 1.
fn longer_$F(so_far: Division_$F, divisor: $U, count: u32) -> Division_$F {
  let inverse = 0.999998 / rough_$F(divisor);
  let digit = $U(u32(rough_$F(so_far.remainder) * inverse * f32(1u << count)));
  return Division_$F(
      (so_far.quotient << count) + digit, (so_far.remainder << count) - digit * divisor);
}

fn divide_$F(x: $U, y: $U) -> $U {
  let above = unpack_$F(x);
  let below = unpack_$F(y);
  let divisor = below.significand | (FRACTION_$F + 1);
  var d = Division_$F(0, above.significand);
  d = longer_$F(longer_$F(d, divisor, 14u), divisor, 14u);
  if ($WIDTH == 64) { d = longer_$F(longer_$F(d, divisor, 14u), divisor, 14u); }
  let inexact = (d.remainder != 0) & (d.remainder != divisor);
  let quotient = (d.quotient + $U(u32(d.remainder >= divisor))) | $U(u32(inexact));
  let finite = pack_$F(0, above.exponent - below.exponent - 14 * ($WIDTH / 16), quotient);
  let huge = is_infinite_$F(x) | is_zero_$F(y);
  let tiny = is_zero_$F(x) | is_infinite_$F(y);
  let size = select(select(finite, $U(0), tiny), INFINITY_$F, huge);
  return select(size | ((x ^ y) & SIGN_$F), NAN_$F, (huge & tiny) | !ordered_$F(x, y));
}

fn fmod_$F(x: $U, y: $U) -> $U {
  let above = unpack_$F(x);
  let below = unpack_$F(y);
  let divisor = below.significand | (FRACTION_$F + 1);
  let invalid = is_infinite_$F(x) | is_zero_$F(y) | !ordered_$F(x, y);
  var d = Division_$F(0, above.significand);
  for (var left = select(above.exponent - below.exponent, 0, invalid); left > 0; left -= 14) {
    d = longer_$F(d, divisor, u32(min(left, 14)));
  }
  let remainder = select(d.remainder, d.remainder - divisor, d.remainder >= divisor);
  let reduced = select(pack_$F(x & SIGN_$F, below.exponent, remainder), x, abs_$F(x) < abs_$F(y));
  return select(reduced, NAN_$F, invalid);
}

// The nearest integer to `x / (2 * root)`, for a signed `x` that is a few times `root` at most.
fn correction_$F(x: $U, root: $U) -> $U {
  let rough = f32(bitcast<i32>(u32(x >> ${ROUGH}u))) / (2.0 * rough_$F(root));
  return $U(wide_signed(bitcast<u32>(i32(round(rough)))));
}

fn sqrt_$F(x: $U) -> $U {
  let parts = unpack_$F(abs_$F(x));
  let odd = u32(parts.exponent + $DIGITS) & 1u;
  let scaled = (parts.significand & FRACTION_$F) | (ONE_$F + ($U(odd) << ${DIGITS}u));  // 1 to 4
  let seed = sqrt(rough_$F(parts.significand | (FRACTION_$F + 1)) * f32(1u + odd) / $ROUGH_ONE);
  var near = pack_wide_$F(false, -23, wide(u32(seed * 8388608.0)));
  if ($WIDTH == 64) {  // two of Newton's steps
    near = add_$F(near, divide_$F(scaled, near)) - (FRACTION_$F + 1);
    near = add_$F(near, divide_$F(scaled, near)) - (FRACTION_$F + 1);
  }
  // The square wraps, but its distance from the true one does not.
  let square = parts.significand << (${DIGITS}u + odd);
  var root = near - ONE_$F + (FRACTION_$F + 1);
  root += correction_$F(square - root * root, root);
  let excess = square - root * root;
  root = root + $U(u32(less_$I(root, excess))) - $U(u32(less_equal_$I(excess, 0 - root)));
  let finite = pack_$F(0, ((parts.exponent + $DIGITS) >> 1u) - $DIGITS, root);
  let positive = select(finite, x, is_zero_$F(x) | (x == INFINITY_$F));
  return select(positive, NAN_$F, is_nan_$F(x) | (x > SIGN_$F));
}
