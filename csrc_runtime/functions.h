// Elementary functions of vectors, as templates like those of vectors.h. Each errs by a few units in the last place.

// x = n ln 2 + r with a small r, and exp(r) by its series, two terms at a time because a short row waits for it.
// 2^n is applied in two halves, so that overflow gives infinity and underflow is gradual.
SC_INLINE FLOAT32_VECTOR_t sc_exp_FLOAT32_VECTOR(FLOAT32_VECTOR_t x) {
  x = sc_blend_FLOAT32_VECTOR((MASK_t)(x > 89.0f), sc_splat_FLOAT32_VECTOR(89.0f), x);
  x = sc_blend_FLOAT32_VECTOR((MASK_t)(x < -104.0f), sc_splat_FLOAT32_VECTOR(-104.0f), x);
  FLOAT32_VECTOR_t shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  FLOAT32_VECTOR_t r = x - n * 0.693145752f - n * 1.42860677e-6f, s = r * r;
  FLOAT32_VECTOR_t e = 1 / 24.0f + r * (1 / 120.0f) + s * (1 / 720.0f + r * (1 / 5040.0f));
  e = 1 + (r + s * (0.5f + r * (1 / 6.0f) + s * e));
  MASK_t power = ((MASK_t)shifted & 1023) - ((MASK_t)shifted & 512) * 2, half = power >> 1;
  return e * (FLOAT32_VECTOR_t)(((half + 127) & 255) << 23) * (FLOAT32_VECTOR_t)(((power - half + 127) & 255) << 23);
}

SC_INLINE FLOAT64_VECTOR_t sc_exp_FLOAT64_VECTOR(FLOAT64_VECTOR_t x) {
  x = sc_blend_FLOAT64_VECTOR((MASK_t)(x > 710.0), sc_splat_FLOAT64_VECTOR(710.0), x);
  x = sc_blend_FLOAT64_VECTOR((MASK_t)(x < -746.0), sc_splat_FLOAT64_VECTOR(-746.0), x);
  FLOAT64_VECTOR_t shifted = x * 1.4426950408889634 + 0x1.8p52, n = shifted - 0x1.8p52;
  FLOAT64_VECTOR_t r = x - n * 0.6931471803691238 - n * 1.9082149292705877e-10, e = sc_splat_FLOAT64_VECTOR(1);
  SC_UNROLL(13)
  for (int term = 13; term > 0; term--) e = 1 + r * (1.0 / term) * e;
  MASK_t biased = ((MASK_t)shifted + 2046) & 4095, half = (biased & 4094) / 2;
  return e * (FLOAT64_VECTOR_t)((half & 2047) << 52) * (FLOAT64_VECTOR_t)(((biased - half) & 2047) << 52);
}

SC_INLINE FLOAT_VECTOR_t sc_sigmoid_FLOAT_VECTOR(FLOAT_VECTOR_t x) { return 1 / (1 + sc_exp_FLOAT_VECTOR(-x)); }

SC_INLINE FLOAT_VECTOR_t sc_elu_FLOAT_VECTOR(FLOAT_VECTOR_t x) { return sc_blend_FLOAT_VECTOR((MASK_t)(x > 0), x, sc_expm1_FLOAT_VECTOR(x)); }

// Near zero, exp(2x) - 1 would cancel, so a continued fraction takes over there.
SC_INLINE FLOAT_VECTOR_t sc_tanh_FLOAT_VECTOR(FLOAT_VECTOR_t x) {
  FLOAT_VECTOR_t s = x * x;
  FLOAT_VECTOR_t near = x * (2027025 + s * (270270 + s * (6930 + s * 36))) / (2027025 + s * (945945 + s * (51975 + s * (630 + s))));
  return sc_blend_FLOAT_VECTOR((MASK_t)(s < (ELEMENT_t)0.39), near, 1 - 2 / (sc_exp_FLOAT_VECTOR(2 * x) + 1));
}

// x = m 2^n with m near 1, and log(m) = 2 atanh(s) for s = (m - 1) / (m + 1).
SC_INLINE FLOAT_VECTOR_t sc_log_FLOAT_VECTOR(FLOAT_VECTOR_t x) {
  const int bits = sizeof(ELEMENT_t) == 4 ? 23 : 52, terms = sizeof(ELEMENT_t) == 4 ? 5 : 11;
  const ELEMENT_t least = sizeof(ELEMENT_t) == 4 ? 0x1p-126 : 0x1p-1022, infinity = __builtin_inf();
  MASK_t tiny = (MASK_t)(x < least), usual = (MASK_t)((x > 0) & (x < infinity));
  MASK_t pattern = (MASK_t)sc_blend_FLOAT_VECTOR(tiny, x * (ELEMENT_t)0x1p60, x) & usual;
  MASK_t n = (pattern - (MASK_t)sc_splat_FLOAT_VECTOR(0.70710678)) >> bits;
  FLOAT_VECTOR_t m = (FLOAT_VECTOR_t)(pattern - n * ((MASK_t){EACH_LANE(1)} << bits));
  FLOAT_VECTOR_t s = (m - 1) / (m + 1), series = sc_splat_FLOAT_VECTOR(0);
  SC_UNROLL(11)
  for (int term = terms - 1; term >= 0; term--) series = series * (s * s) + (ELEMENT_t)2 / (2 * term + 1);
  FLOAT_VECTOR_t result = __builtin_convertvector(n - (tiny & 60), FLOAT_VECTOR_t) * (ELEMENT_t)0.6931471805599453 + s * series;
  FLOAT_VECTOR_t unusual = sc_blend_FLOAT_VECTOR((MASK_t)(x < 0), sc_splat_FLOAT_VECTOR(__builtin_nan("")), x);
  return sc_blend_FLOAT_VECTOR(usual, result, sc_blend_FLOAT_VECTOR((MASK_t)(x == 0), sc_splat_FLOAT_VECTOR(-infinity), unusual));
}

SC_INLINE FLOAT_VECTOR_t sc_expm1_FLOAT_VECTOR(FLOAT_VECTOR_t x) {
  FLOAT_VECTOR_t series = sc_splat_FLOAT_VECTOR(1);
  SC_UNROLL(14)
  for (int term = sizeof(ELEMENT_t) == 4 ? 9 : 15; term > 1; term--) series = 1 + x * ((ELEMENT_t)1 / term) * series;
  return sc_blend_FLOAT_VECTOR((MASK_t)(x * x < (ELEMENT_t)0.25), x * series, sc_exp_FLOAT_VECTOR(x) - 1);
}

// What rounding took from 1 + x is put back, to first order.
SC_INLINE FLOAT_VECTOR_t sc_log1p_FLOAT_VECTOR(FLOAT_VECTOR_t x) {
  FLOAT_VECTOR_t sum = 1 + x, rounded = sc_log_FLOAT_VECTOR(sum), lost = (x - (sum - 1)) / sum;
  return sc_blend_FLOAT_VECTOR((MASK_t)(sum == 1), x, sc_blend_FLOAT_VECTOR((MASK_t)(lost == lost), rounded + lost, rounded));
}

// The leading 21 bits, whose products with one another are exact.
SC_INLINE FLOAT64_VECTOR_t sc_leading_FLOAT64_VECTOR(FLOAT64_VECTOR_t x) { return (FLOAT64_VECTOR_t)((MASK_t)x & -0x100000000); }

// exp(p log x). Both are carried in a leading and a small part, so that a power that a double can hold is exact.
// Lanes in which x is not positive, or the result is near the ends of the range, go to the C library.
SC_INLINE FLOAT64_VECTOR_t sc_power_FLOAT64_VECTOR(FLOAT64_VECTOR_t x, FLOAT64_VECTOR_t p) {
  const double ln2 = 0.6931471803691238, ln2_rest = 1.9082149292705877e-10;
  MASK_t usual = (MASK_t)((x >= 0x1p-1022) & (x < __builtin_inf())), pattern = (MASK_t)x & usual;
  MASK_t exponent = (pattern - (MASK_t)sc_splat_FLOAT64_VECTOR(0.70710678)) >> 52;
  FLOAT64_VECTOR_t m = (FLOAT64_VECTOR_t)(pattern - exponent * (1LL << 52)), n = __builtin_convertvector(exponent, FLOAT64_VECTOR_t);
  FLOAT64_VECTOR_t inverse = 1 / (m + 1), s = sc_leading_FLOAT64_VECTOR((m - 1) * inverse), sum = sc_leading_FLOAT64_VECTOR(m + 1);
  FLOAT64_VECTOR_t s_rest = (m - 1 - s * sum - s * (m - (sum - 1))) * inverse, t = s + s_rest, series = {0};
  SC_UNROLL(11)
  for (int term = 11; term > 0; term--) series = (series + 2.0 / (2 * term + 1)) * (t * t);
  FLOAT64_VECTOR_t small = 2 * s_rest + t * series + n * ln2_rest, log = sc_leading_FLOAT64_VECTOR(n * ln2 + 2 * s + small);
  FLOAT64_VECTOR_t p_leading = sc_leading_FLOAT64_VECTOR(p), y = p_leading * log;
  FLOAT64_VECTOR_t y_rest = (p - p_leading) * log + p * (n * ln2 - log + 2 * s + small);
  FLOAT64_VECTOR_t shifted = (y + y_rest) * 1.4426950408889634 + 0x1.8p52, k = shifted - 0x1.8p52;
  FLOAT64_VECTOR_t r_leading = y - k * ln2, r_rest = y_rest - k * ln2_rest, r = r_leading + r_rest, e = sc_splat_FLOAT64_VECTOR(1);
  SC_UNROLL(12)
  for (int term = 14; term > 2; term--) e = 1 + r * (1.0 / term) * e;
  FLOAT64_VECTOR_t head = 1 + r, result = head + (1 - head + r + (r_leading - r + r_rest) * head + 0.5 * r * r * e);
  result *= (FLOAT64_VECTOR_t)((((MASK_t)shifted + 1023) & 2047) << 52);
  MASK_t far = ~(usual & (MASK_t)((y * y < 700 * 700) & (p * p < 64 * 64)));
  if (sc_unlikely(sc_fold_add_MASK(far) != 0))
    for (int lane = 0; lane < LANES; lane++)
      if (far[lane]) result[lane] = __builtin_pow(x[lane], p[lane]);
  return result;
}

// In double precision, the plain formula has digits to spare.
SC_INLINE FLOAT32_VECTOR_t sc_wide_power_FLOAT32_VECTOR(FLOAT32_VECTOR_t x, FLOAT32_VECTOR_t p) {
  WIDE_t y = __builtin_convertvector(p, WIDE_t) * sc_log_WIDE(__builtin_convertvector(x, WIDE_t));
  return __builtin_convertvector(sc_exp_WIDE(y), FLOAT32_VECTOR_t);
}

// A half at a time, since GCC compares the lanes one by one in a vector that is wider than a register.
SC_INLINE FLOAT32_VECTOR_t sc_power_FLOAT32_VECTOR(FLOAT32_VECTOR_t x, FLOAT32_VECTOR_t p) {
#if LANES > 4
  union { FLOAT32_VECTOR_t whole; HALF_t half[2]; } bases = {x}, exponents = {p}, powers;
  SC_UNROLL(2)
  for (int n = 0; n < 2; n++) powers.half[n] = sc_wide_power_HALF(bases.half[n], exponents.half[n]);
  FLOAT32_VECTOR_t result = powers.whole;
#else
  FLOAT32_VECTOR_t result = sc_wide_power_FLOAT32_VECTOR(x, p);
#endif
  MASK_t far = ~(MASK_t)((x > 0) & (result == result));
  if (sc_unlikely(sc_fold_add_MASK(far) != 0))
    for (int lane = 0; lane < LANES; lane++)
      if (far[lane]) result[lane] = __builtin_powf(x[lane], p[lane]);
  return result;
}

SC_INLINE FLOAT_VECTOR_t sc_root_FLOAT_VECTOR(FLOAT_VECTOR_t x) {
  x = sc_blend_FLOAT_VECTOR((MASK_t)(x == -(ELEMENT_t)__builtin_inf()), -x, x + 0);
  SC_BY_LANE for (int lane = 0; lane < LANES; lane++) x[lane] = LIBM(sqrt)(x[lane]);
  return x;
}

// With one exponent for all lanes.
SC_INLINE FLOAT_VECTOR_t sc_raise_FLOAT_VECTOR(FLOAT_VECTOR_t x, ELEMENT_t p) {
  if (p == 0) return sc_splat_FLOAT_VECTOR(1);
  return sc_power_or(x, p, sc_root_FLOAT_VECTOR(x), sc_power_FLOAT_VECTOR(x, sc_splat_FLOAT_VECTOR(p)));
}

// sin(x + turns pi/2). x = n pi/2 + r, with pi/2 in parts so short that their products with n are exact.
// The few lanes in which n is too large for that go to the C library.
SC_INLINE FLOAT_VECTOR_t sc_sine_FLOAT_VECTOR(FLOAT_VECTOR_t x, int turns) {
  const bool single = sizeof(ELEMENT_t) == 4;
  const double parts[2][4] = {{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104},
                              {0x1.922p0, -0x1.2aep-18, -0x1.deap-31, 0x1.184698p-44}};
  const ELEMENT_t integral = single ? 0x1.8p23 : 0x1.8p52, limit = single ? 6e3 : 1.6e6;
  FLOAT_VECTOR_t shifted = x * (ELEMENT_t)0.6366197723675814 + integral, n = shifted - integral, r = x;
  SC_UNROLL(4)
  for (int part = 0; part < 4; part++) r -= n * (ELEMENT_t)parts[single][part];
  FLOAT_VECTOR_t sine = sc_splat_FLOAT_VECTOR(1), cosine = sine;
  SC_UNROLL(8)
  for (int term = single ? 10 : 16; term > 0; term -= 2) {
    sine = 1 - r * r * ((ELEMENT_t)1 / (term * (term + 1))) * sine;
    cosine = 1 - r * r * ((ELEMENT_t)1 / (term * (term - 1))) * cosine;
  }
  MASK_t quadrant = ((MASK_t)shifted & 3) + turns, far = (MASK_t)(x * x > limit * limit);
  FLOAT_VECTOR_t result = sc_blend_FLOAT_VECTOR((MASK_t)((quadrant & 1) == 0), sc_blend_FLOAT_VECTOR((MASK_t)(x == 0), x, r) * sine, cosine);
  result = sc_blend_FLOAT_VECTOR((MASK_t)((quadrant & 2) == 0), result, -result);
  if (sc_unlikely(sc_fold_add_MASK(far) != 0))
    for (int lane = 0; lane < LANES; lane++)
      if (far[lane]) result[lane] = turns ? LIBM(cos)(x[lane]) : LIBM(sin)(x[lane]);
  return result;
}

SC_INLINE FLOAT_VECTOR_t sc_sin_FLOAT_VECTOR(FLOAT_VECTOR_t x) { return sc_sine_FLOAT_VECTOR(x, 0); }

SC_INLINE FLOAT_VECTOR_t sc_cos_FLOAT_VECTOR(FLOAT_VECTOR_t x) { return sc_sine_FLOAT_VECTOR(x, 1); }
