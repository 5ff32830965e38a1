// Vectors, by the extension that GCC and Clang share. It needs no header and serves any processor.
// A name that ends in VECTOR is a template, with LANES lanes of ELEMENT_t in BYTES bytes, and comparisons of MASK_t.

typedef ELEMENT_t sc_VECTOR __attribute__((vector_size(BYTES), aligned(sizeof(ELEMENT_t))));

SC_INLINE VECTOR_t sc_splat_VECTOR(ELEMENT_t x) { return (VECTOR_t){EACH_LANE(x)}; }

SC_INLINE VECTOR_t sc_blend_VECTOR(MASK_t mask, VECTOR_t chosen, VECTOR_t otherwise) {
  return (VECTOR_t)((mask & (MASK_t)chosen) | (~mask & (MASK_t)otherwise));
}

static inline VECTOR_t sc_masked_VECTOR(MASK_t mask, VECTOR_t x) { return (VECTOR_t)(mask & (MASK_t)x); }

#if defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__x86_64__)
#define SC_MASKS_BYTES 1
#else
#define SC_MASKS_BYTES 0
#endif

// A vector of which only the first `count` lanes, at least one, lie in the array. The others repeat the first.
SC_INLINE VECTOR_t sc_load_first_VECTOR(const ELEMENT_t *elements, int64_t count) {
  VECTOR_t x = sc_splat_VECTOR(elements[0]);
#if SC_MASKS_BYTES && BYTES >= 16 && BYTES <= 64
  __asm__("vmovdqu8 %1, %0 %{%2%}" : "+v"(x) : "m"(*(const ELEMENT_t(*)[LANES])elements), "Yk"(sc_first_bits(count * sizeof *elements)));
#else
  for (int lane = 1; lane < LANES; lane++) x[lane] = elements[lane < count ? lane : 0];
#endif
  return x;
}

SC_INLINE void sc_store_first_VECTOR(ELEMENT_t *elements, int64_t count, VECTOR_t x) {
#if SC_MASKS_BYTES && BYTES >= 16 && BYTES <= 64
  __asm__("vmovdqu8 %1, %0 %{%2%}" : "+m"(*(ELEMENT_t(*)[LANES])elements) : "v"(x), "Yk"(sc_first_bits(count * sizeof *elements)));
#else
  for (int lane = LANES - 1; lane >= 0; lane--) elements[lane < count ? lane : 0] = x[lane];
#endif
}

SC_INLINE MASK_t sc_is_marked_VECTOR(VECTOR_t x) { return (MASK_t)((MASK_t)x != 0); }

SC_INLINE MASK_t sc_is_summed_VECTOR(VECTOR_t x) { return (MASK_t)((MASK_t)x != (MASK_t)sc_splat_VECTOR(-0.0)); }

SC_INLINE VECTOR_t sc_term_VECTOR(VECTOR_t x) { return (VECTOR_t)((MASK_t)x & sc_is_summed_VECTOR(x)); }

SC_INLINE MASK_t sc_is_entry_VECTOR(VECTOR_t x) { return (MASK_t)((MASK_t)x != -1); }

SC_INLINE VECTOR_t sc_maximum_VECTOR(VECTOR_t a, VECTOR_t b) { return sc_blend_VECTOR((MASK_t)(b > a), b, a); }

SC_INLINE VECTOR_t sc_minimum_VECTOR(VECTOR_t a, VECTOR_t b) { return sc_blend_VECTOR((MASK_t)(b < a), b, a); }

// The lower of two int64 coordinates. Without their top bits they compare as unsigned, which makes -1 the last.
SC_INLINE VECTOR_t sc_first_VECTOR(VECTOR_t a, VECTOR_t b) {
  return sc_blend_VECTOR((MASK_t)((a ^ INT64_MIN) < (b ^ INT64_MIN)), a, b);
}

// Of 32-bit or 64-bit integers.
SC_INLINE bool sc_any_negative_VECTOR(VECTOR_t x) {
#if defined(__AVX__) && BYTES >= 16
  typedef ELEMENT_t part __attribute__((vector_size(BYTES < 32 ? BYTES : 32)));
  typedef float signs __attribute__((vector_size(sizeof(part))));
  const union { VECTOR_t whole; part parts[BYTES / sizeof(part)]; } cut = {x};
  part any = {0};
  for (int n = 0; n < (int)(BYTES / sizeof(part)); n++) any |= cut.parts[n];
#if BYTES == 16
  return __builtin_ia32_movmskps((signs)any) & (sizeof(ELEMENT_t) == 4 ? ~0 : 0xa);
#else
  return __builtin_ia32_movmskps256((signs)any) & (sizeof(ELEMENT_t) == 4 ? ~0 : 0xaa);
#endif
#else
  for (int lane = 1; lane < LANES; lane++) x[0] |= x[lane];
  return x[0] < 0;
#endif
}

// Of `lanes` uint16, int32 or int64, an even number. Neighbours share a load, since those bound a gather's speed.
SC_INLINE int64_t sc_lane_by_width(const void *coordinates, int width, int lane, int lanes) {
  const int shared = width == 2 && lanes > 2 ? 4 : 2, place = (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? ~lane : lane) & (shared - 1);
  const char *first = (const char *)coordinates + (lane - lane % shared) * width;
  uint32_t narrow;
  int64_t wide;
  if (width == 8) return ((const int64_t *)coordinates)[lane];
  if (width == 4) return __builtin_memcpy(&wide, first, 8), place ? wide >> 32 : (int32_t)wide;
  if (shared == 4) __builtin_memcpy(&wide, first, 8), narrow = place > 1 ? (uint64_t)wide >> 32 : (uint64_t)wide;
  else __builtin_memcpy(&narrow, first, 4);
  return place % 2 ? narrow >> 16 : (uint16_t)narrow;
}

#define sc_lane(pair, lane) sc_lane_by_width(pair, sizeof *(pair), lane, 2)

// Lane by lane, since the processor's own gathers are mostly slower.
#define sc_gather_VECTOR(values, at) ((VECTOR_t){EACH_LANE((values)[sc_lane_by_width(at, sizeof *(at), LANE, LANES)])})

// A loop over lanes that is to become one instruction. GCC must not unroll it first, and Clang must.
#ifdef __clang__
#define SC_BY_LANE
#else
#define SC_BY_LANE _Pragma("GCC unroll 1")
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

SC_INLINE VECTOR_t sc_leaky_relu_VECTOR(VECTOR_t x, VECTOR_t slope) { return sc_blend_VECTOR((MASK_t)(x < sc_splat_VECTOR(0)), x * slope, x); }

SC_INLINE VECTOR_t sc_clip_VECTOR(VECTOR_t x, VECTOR_t low, VECTOR_t high) { return sc_minimum_VECTOR(sc_maximum_VECTOR(x, low), high); }

SC_INLINE VECTOR_t sc_abs_VECTOR(VECTOR_t x) { return sc_blend_VECTOR((MASK_t)(x > 0), x, 0 - x); }

SC_INLINE VECTOR_t sc_sign_VECTOR(VECTOR_t x) {
  const VECTOR_t one = sc_splat_VECTOR(1);
  return sc_blend_VECTOR((MASK_t)(x != x), x, sc_masked_VECTOR((MASK_t)(x > 0), one) - sc_masked_VECTOR((MASK_t)(x < 0), one));
}

// The sum of all lanes. The upper half is added to the lower, and so on down, which makes a short tree.
static inline ELEMENT_t sc_fold_add_VECTOR(VECTOR_t x) {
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
