// The functions of CUDA's libdevice that the C library lacks. As on a GPU, a NaN loses its sign.

extern "C" {

float __nv_half2float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 31 && fraction) return __builtin_nanf("");
  const float magnitude = exponent == 31 ? __builtin_inff()
                          : exponent     ? __builtin_ldexpf(1024 + fraction, exponent - 25)
                                         : __builtin_ldexpf(fraction, -24);
  return bits >> 15 ? -magnitude : magnitude;
}

unsigned short __nv_float2half_rn(float value) {
  if (value != value) return 0x7fff;
  const int sign = __builtin_signbit(value) ? 0x8000 : 0;
  const float magnitude = __builtin_fabsf(value);
  if (magnitude >= 0x1p16f) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14f ? -14 : __builtin_ilogbf(magnitude);
  const int units = __builtin_rintf(__builtin_ldexpf(magnitude, 10 - exponent));
  return sign | (((exponent + 14) << 10) + units);
}

}  // extern "C"
