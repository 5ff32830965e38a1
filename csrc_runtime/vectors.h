// Vectors, by the extension that GCC and Clang share. It needs no header and serves any processor.
// A name that ends in VECTOR is a template, with LANES lanes of ELEMENT_t and comparisons of MASK_t.

typedef ELEMENT_t sc_VECTOR __attribute__((vector_size(LANES * sizeof(ELEMENT_t)), aligned(sizeof(ELEMENT_t))));
#pragma GCC diagnostic ignored "-Wpsabi"

SC_INLINE VECTOR_t sc_splat_VECTOR(ELEMENT_t x) { return (VECTOR_t){EACH_LANE(x)}; }

SC_INLINE VECTOR_t sc_blend_VECTOR(MASK_t mask, VECTOR_t chosen, VECTOR_t otherwise) {
  return (VECTOR_t)((mask & (MASK_t)chosen) | (~mask & (MASK_t)otherwise));
}

SC_INLINE MASK_t sc_is_marked_VECTOR(VECTOR_t x) { return (MASK_t)((MASK_t)x != 0); }

SC_INLINE MASK_t sc_is_entry_VECTOR(VECTOR_t x) { return (MASK_t)((MASK_t)x != -1); }

SC_INLINE VECTOR_t sc_maximum_VECTOR(VECTOR_t a, VECTOR_t b) { return sc_blend_VECTOR((MASK_t)(b > a), b, a); }

SC_INLINE VECTOR_t sc_minimum_VECTOR(VECTOR_t a, VECTOR_t b) { return sc_blend_VECTOR((MASK_t)(b < a), b, a); }

// Both elements of a pair come from one load.
SC_INLINE uint32_t sc_pair(const uint16_t *pair) {
  uint32_t both;
  __builtin_memcpy(&both, pair, sizeof both);
  return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? both : both << 16 | both >> 16;
}

SC_INLINE uint16_t sc_first_of_pair(const uint16_t *pair) { return sc_pair(pair); }

SC_INLINE uint16_t sc_second_of_pair(const uint16_t *pair) { return sc_pair(pair) >> 16; }

// A loop over lanes that is to become one instruction. GCC must not unroll it first, and Clang must.
#ifdef __clang__
#define SC_BY_LANE
#else
#define SC_BY_LANE SC_UNROLL(1)
#endif

// A NaN in `a` stays, and one in `b` sets every bit.
SC_INLINE FLOAT_VECTOR_t sc_maximum_FLOAT_VECTOR(FLOAT_VECTOR_t a, FLOAT_VECTOR_t b) {
  FLOAT_VECTOR_t chosen = a;
  SC_BY_LANE for (int lane = 0; lane < LANES; lane++) chosen[lane] = b[lane] > a[lane] ? b[lane] : a[lane];
  return (FLOAT_VECTOR_t)((MASK_t)chosen | (MASK_t)(b != b));
}

SC_INLINE FLOAT_VECTOR_t sc_minimum_FLOAT_VECTOR(FLOAT_VECTOR_t a, FLOAT_VECTOR_t b) {
  FLOAT_VECTOR_t chosen = a;
  SC_BY_LANE for (int lane = 0; lane < LANES; lane++) chosen[lane] = b[lane] < a[lane] ? b[lane] : a[lane];
  return (FLOAT_VECTOR_t)((MASK_t)chosen | (MASK_t)(b != b));
}

SC_INLINE VECTOR_t sc_relu_VECTOR(VECTOR_t x) { return sc_blend_VECTOR((MASK_t)(x < sc_splat_VECTOR(0)), sc_splat_VECTOR(0), x); }

SC_INLINE VECTOR_t sc_abs_VECTOR(VECTOR_t x) { return sc_blend_VECTOR((MASK_t)(x > 0), x, 0 - x); }

// Lane l is combined with lane l + LANES / 2, and so on down, so the additions form a short tree.
SC_INLINE ELEMENT_t sc_fold_add_VECTOR(VECTOR_t x) {
#if LANES > 4
  union { VECTOR_t whole; HALF_t half[2]; } parts = {x};
  return sc_fold_add_HALF(parts.half[0] + parts.half[1]);
#elif LANES == 4
  x += (VECTOR_t){x[2], x[3], x[2], x[3]};
  return x[0] + x[1];
#else
  return x[0] + x[1];
#endif
}

// The sums of the lanes of four vectors.
SC_INLINE QUAD_t sc_fold_four_VECTOR(VECTOR_t a, VECTOR_t b, VECTOR_t c, VECTOR_t d) {
#if LANES > 4
  union { VECTOR_t whole; HALF_t half[2]; } p = {a}, q = {b}, r = {c}, s = {d};
  return sc_fold_four_HALF(p.half[0] + p.half[1], q.half[0] + q.half[1], r.half[0] + r.half[1], s.half[0] + s.half[1]);
#elif LANES == 4
  a = SC_SHUFFLE(MASK_t, a, b, 0, 4, 2, 6) + SC_SHUFFLE(MASK_t, a, b, 1, 5, 3, 7);
  c = SC_SHUFFLE(MASK_t, c, d, 0, 4, 2, 6) + SC_SHUFFLE(MASK_t, c, d, 1, 5, 3, 7);
  return SC_SHUFFLE(MASK_t, a, c, 0, 1, 4, 5) + SC_SHUFFLE(MASK_t, a, c, 2, 3, 6, 7);
#else
  return (QUAD_t){a[0] + a[1], b[0] + b[1], c[0] + c[1], d[0] + d[1]};
#endif
}

#ifdef __clang__
#define SC_SHUFFLE(mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SC_SHUFFLE(mask, a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

SC_INLINE ELEMENT_t sc_fold_multiply_VECTOR(VECTOR_t x) {
  for (int lane = 1; lane < LANES; lane++) x[0] *= x[lane];
  return x[0];
}

SC_INLINE ELEMENT_t sc_fold_maximum_VECTOR(VECTOR_t x) {
#if LANES > 4
  union { VECTOR_t whole; HALF_t half[2]; } parts = {x};
  return sc_fold_maximum_HALF(sc_maximum_HALF(parts.half[0], parts.half[1]));
#elif LANES == 4
  x = sc_maximum_VECTOR(x, (VECTOR_t){x[2], x[3], x[2], x[3]});
  return sc_maximum_VECTOR(x, (VECTOR_t){x[1], x[1], x[3], x[3]})[0];
#else
  return sc_maximum_ELEMENT(x[0], x[1]);
#endif
}

SC_INLINE ELEMENT_t sc_fold_minimum_VECTOR(VECTOR_t x) {
#if LANES > 4
  union { VECTOR_t whole; HALF_t half[2]; } parts = {x};
  return sc_fold_minimum_HALF(sc_minimum_HALF(parts.half[0], parts.half[1]));
#elif LANES == 4
  x = sc_minimum_VECTOR(x, (VECTOR_t){x[2], x[3], x[2], x[3]});
  return sc_minimum_VECTOR(x, (VECTOR_t){x[1], x[1], x[3], x[3]})[0];
#else
  return sc_minimum_ELEMENT(x[0], x[1]);
#endif
}

// x = n ln 2 + r with a small r, and exp(r) by its series. 2^n is applied in two halves, so that
// overflow gives infinity and underflow is gradual. The error is about one unit in the last place.
SC_INLINE FLOAT32_VECTOR_t sc_exp_FLOAT32_VECTOR(FLOAT32_VECTOR_t x) {
  x = sc_blend_FLOAT32_VECTOR((MASK_t)(x > 89.0f), sc_splat_FLOAT32_VECTOR(89.0f), x);
  x = sc_blend_FLOAT32_VECTOR((MASK_t)(x < -104.0f), sc_splat_FLOAT32_VECTOR(-104.0f), x);
  FLOAT32_VECTOR_t shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  FLOAT32_VECTOR_t r = x - n * 0.693145752f - n * 1.42860677e-6f;
  FLOAT32_VECTOR_t e = 1 / 720.0f + r * (1 / 5040.0f);
  e = 1 + r * (1 + r * (0.5f + r * (1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * e)))));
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
