// NumPy's elementwise functions, where C has none or means something else.
// A name that ends in INTEGER, FLOAT, COMPLEX or SCALAR is a template for those types.

// Hides how `x` came about, so that the C compiler cannot turn what follows from it into branches.
SC_INLINE int64_t sc_opaque(int64_t x) {
  __asm__("" : "+r"(x));
  return x;
}

// `x` by way of a branch, so that the processor goes on with its prediction and does not wait for it.
SC_INLINE bool sc_foreseen(bool x) {
  if (!x) return false;
  __asm__ volatile("");
  return true;
}

// NumPy takes any byte but 0 for true, whereas a C bool that holds 255 is undefined.
SC_INLINE bool sc_truth(const bool *array, int64_t position) { return ((const uint8_t *)array)[position] != 0; }

// `present ? array[position] : 0` without a branch. Given the difference of the two addresses, GCC 12 would base
// other loads from `array` on `zero`, and then fold them to 0.
SC_INLINE SCALAR_t sc_load_if_SCALAR(bool present, const SCALAR_t *array, int64_t position) {
  static const SCALAR_t zero = 0;
  const uintptr_t absent = (uintptr_t)&zero, stored = (uintptr_t)array + position * sizeof zero;
  return *(const SCALAR_t *)(absent ^ ((absent ^ stored) & -(uintptr_t)present));
}

// `keep ? x : 0` without a branch.
SC_INLINE FLOAT_t sc_keep_if_FLOAT(bool keep, FLOAT_t x) {
  union { FLOAT_t value; MASK_t bits; } masked = {x};
  masked.bits &= -(MASK_t)keep;
  return masked.value;
}

// `test ? chosen : other` without a branch, and without negations, which GCC fuses whatever the sign of zero.
SC_INLINE FLOAT_t sc_pick_FLOAT(bool test, FLOAT_t chosen, FLOAT_t other) {
  union { FLOAT_t value; MASK_t bits; } picked = {other}, rival = {chosen};
  picked.bits ^= (picked.bits ^ rival.bits) & -(MASK_t)test;
  return picked.value;
}

SC_INLINE INTEGER_t sc_pick_INTEGER(bool test, INTEGER_t chosen, INTEGER_t other) { return other ^ ((other ^ chosen) & -(INTEGER_t)test); }

// Where the sign of a zero cannot matter, +0.0 stands for "absent", and -0.0 for a zero that is stored.
SC_INLINE FLOAT_t sc_mark_FLOAT(FLOAT_t x) { return x == 0 ? (FLOAT_t)-0.0 : x; }

SC_INLINE bool sc_is_marked_FLOAT(FLOAT_t x) { return ((union { FLOAT_t value; MASK_t bits; }){x}).bits != 0; }

// In a sum, -0.0 stands for "absent": it starts from that, and no term that is present may be it.
SC_INLINE bool sc_is_summed_FLOAT(FLOAT_t x) {
  union { FLOAT_t value; MASK_t bits; } both = {x}, absent = {-0.0};
  return both.bits != absent.bits;
}

// A term of such a sum. `x + 0.0` would not do: fused with a product that underflows, it gives -0.0.
SC_INLINE FLOAT_t sc_term_FLOAT(FLOAT_t x) { return sc_keep_if_FLOAT(sc_is_summed_FLOAT(x), x); }

// Sliced rows are padded with the NaN that has every bit set.
SC_INLINE bool sc_is_entry_FLOAT(FLOAT_t x) { return ((union { FLOAT_t value; MASK_t bits; }){x}).bits != -1; }

// The bits of a float are a sign and a magnitude.
SC_INLINE int64_t sc_ordinal_FLOAT(FLOAT_t x) {
  const int64_t bits = ((union { double value; int64_t bits; }){x}).bits;
  return bits < 0 ? INT64_MIN - bits : bits;
}

// A small key is its own bucket, so that labels neither collide nor lose their locality.
SC_INLINE uint64_t sc_bucket_uint64(uint64_t key, uint64_t count) {
  if (key < count) return key;
  key = (key ^ key >> 32) * 0x9e3779b97f4a7c15u;
  return (key ^ key >> 32) % count;
}

SC_INLINE INTEGER_t sc_maximum_INTEGER(INTEGER_t a, INTEGER_t b) { return a > b ? a : b; }

SC_INLINE INTEGER_t sc_minimum_INTEGER(INTEGER_t a, INTEGER_t b) { return a < b ? a : b; }

SC_INLINE INTEGER_t sc_first_INTEGER(INTEGER_t a, INTEGER_t b) { return (uint64_t)a < (uint64_t)b ? a : b; }

SC_INLINE INTEGER_t sc_sign_INTEGER(INTEGER_t x) { return x > 0 ? 1 : -(x != 0); }

SC_INLINE INTEGER_t sc_abs_INTEGER(INTEGER_t x) { return x > 0 ? (uint64_t)x : 0 - (uint64_t)x; }

// A negative power is the quotient rounded towards zero, and 0 where that does not exist.
static inline INTEGER_t sc_power_INTEGER(INTEGER_t base, INTEGER_t exponent) {
  if (!(exponent > 0 || exponent == 0)) return base == 1 || base == (INTEGER_t)-1 ? (exponent & 1 ? base : 1) : 0;
  uint64_t result = 1, square = base;
  for (uint64_t bits = exponent; bits; bits /= 2, square *= square)
    if (bits & 1) result *= square;
  return result;
}

// For `x` of any width. The usual exponents take a few operations, given its square `root`.
#define sc_power_or(x, p, root, general) \
  (p == 2 ? x * x : p == 0.5 ? root : p == 3 ? x * x * x : p == 4 ? x * x * (x * x) : \
   p == 1 ? x : p == -1 ? 1 / x : p == -0.5 ? 1 / root : general)

// Unlike sqrt, a power gives -0.0 and -inf the roots of their opposites.
SC_INLINE FLOAT_t sc_root_FLOAT(FLOAT_t x) { return LIBM(sqrt)(x == -(FLOAT_t)__builtin_inf() ? -x : x + 0); }

SC_INLINE FLOAT_t sc_power_FLOAT(FLOAT_t x, FLOAT_t p) { return sc_power_or(x, p, sc_root_FLOAT(x), LIBM(pow)(x, p)); }

SC_INLINE SCALAR_t sc_relu_SCALAR(SCALAR_t x) { return sc_maximum_SCALAR(x, 0); }

SC_INLINE SCALAR_t sc_leaky_relu_SCALAR(SCALAR_t x, SCALAR_t slope) { return sc_maximum_SCALAR(x, 0) == x ? x : x * slope; }

SC_INLINE SCALAR_t sc_clip_SCALAR(SCALAR_t x, SCALAR_t low, SCALAR_t high) { return sc_minimum_SCALAR(sc_maximum_SCALAR(x, low), high); }

SC_INLINE bool sc_maximum_bool(bool a, bool b) { return a | b; }

SC_INLINE bool sc_minimum_bool(bool a, bool b) { return a & b; }

// As in NumPy, the remainder has the sign of the divisor, and a division by zero gives zero. C would trap on the least integer over -1.
static inline INTEGER_t sc_modulo_INTEGER(INTEGER_t a, INTEGER_t b) {
  if (b == 0 || (!(b > 0) && b == (INTEGER_t)-1)) return 0;
  const INTEGER_t rest = a % b;
  return rest && (rest > 0) != (b > 0) ? rest + b : rest;
}

static inline INTEGER_t sc_floor_divide_INTEGER(INTEGER_t a, INTEGER_t b) {
  if (b == 0 || (!(b > 0) && b == (INTEGER_t)-1)) return (uint64_t)a * (uint64_t)b;
  return a / b - (a % b && (a % b > 0) != (b > 0));
}

static inline FLOAT_t sc_modulo_FLOAT(FLOAT_t a, FLOAT_t b) {
  const FLOAT_t rest = LIBM(fmod)(a, b);
  return rest == 0 ? LIBM(copysign)((FLOAT_t)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// floor(a / b) would be one too large where the quotient rounds up to an integer.
static inline FLOAT_t sc_floor_divide_FLOAT(FLOAT_t a, FLOAT_t b) {
  if (b == 0) return a / b;
  const FLOAT_t rest = LIBM(fmod)(a, b), whole = LIBM(rint)((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return whole == 0 ? LIBM(copysign)((FLOAT_t)0, a / b) : whole;
}

SC_INLINE SCALAR_t sc_floor_SCALAR(SCALAR_t x) { return x; } // of an integer

SC_INLINE SCALAR_t sc_ceil_SCALAR(SCALAR_t x) { return x; }

SC_INLINE SCALAR_t sc_round_SCALAR(SCALAR_t x) { return x; }

SC_INLINE bool sc_isfinite_SCALAR(SCALAR_t x) { return __builtin_isfinite((double)x); }

SC_INLINE bool sc_isinf_SCALAR(SCALAR_t x) { return __builtin_isinf((double)x); }

SC_INLINE bool sc_isfinite_COMPLEX(COMPLEX_t z) { return __builtin_isfinite(__real__ z) && __builtin_isfinite(__imag__ z); }

SC_INLINE bool sc_isinf_COMPLEX(COMPLEX_t z) { return __builtin_isinf(__real__ z) || __builtin_isinf(__imag__ z); }

SC_INLINE FLOAT_t sc_elu_FLOAT(FLOAT_t x) { return x > 0 ? x : LIBM(expm1)(x); }

SC_INLINE FLOAT_t sc_gelu_FLOAT(FLOAT_t x) { return x / 2 * LIBM(erfc)(x * (FLOAT_t)-0.7071067811865476); }

SC_INLINE COMPLEX_t sc_log2_COMPLEX(COMPLEX_t z) { return LIBM(clog)(z) * (ELEMENT_t)1.4426950408889634; }

SC_INLINE COMPLEX_t sc_log10_COMPLEX(COMPLEX_t z) { return LIBM(clog)(z) * (ELEMENT_t)0.4342944819032518; }

// Apart, or GCC would call it whether it is needed or not.
static __attribute__((noinline)) ELEMENT_t sc_hypot_COMPLEX(COMPLEX_t z) { return LIBM(cabs)(z); }

// cabs takes ten times as long, and is needed only where a square would overflow or lose its digits.
SC_INLINE ELEMENT_t sc_abs_COMPLEX(COMPLEX_t z) {
  const double square = (double)__real__ z * __real__ z + (double)__imag__ z * __imag__ z;
  return sc_likely(square > 1e-290 && square < 1e290) ? __builtin_sqrt(square) : sc_hypot_COMPLEX(z);
}

SC_INLINE SCALAR_t sc_abs_SCALAR(SCALAR_t x) { return x; } // of a bool

SC_INLINE SCALAR_t sc_conj_SCALAR(SCALAR_t x) { return x; }

SC_INLINE SCALAR_t sc_real_SCALAR(SCALAR_t x) { return x; }

SC_INLINE SCALAR_t sc_imag_SCALAR(SCALAR_t x) { return (void)x, 0; }

SC_INLINE bool sc_isnan_SCALAR(SCALAR_t x) { return (void)x, false; }

SC_INLINE bool sc_isnan_FLOAT(FLOAT_t x) { return x != x; }

// The comparison stands apart from the test for NaN, or GCC would branch on it, and miss half of the time.
SC_INLINE FLOAT_t sc_maximum_FLOAT(FLOAT_t a, FLOAT_t b) {
  const FLOAT_t larger = b > a ? b : a;
  return sc_unlikely(b != b) ? b : larger;
}

SC_INLINE FLOAT_t sc_minimum_FLOAT(FLOAT_t a, FLOAT_t b) {
  const FLOAT_t smaller = b < a ? b : a;
  return sc_unlikely(b != b) ? b : smaller;
}

SC_INLINE FLOAT_t sc_sign_FLOAT(FLOAT_t x) {
  const FLOAT_t sign = (x > 0) - (x < 0);
  return sc_unlikely(x != x) ? x : sign;
}

SC_INLINE FLOAT_t sc_leaky_relu_FLOAT(FLOAT_t x, FLOAT_t slope) { return sc_pick_FLOAT(x < 0, x * slope, x); }

SC_INLINE FLOAT_t sc_sigmoid_FLOAT(FLOAT_t x) { return 1 / (1 + LIBM(exp)(-x)); }

SC_INLINE COMPLEX_t sc_make_COMPLEX(ELEMENT_t real, ELEMENT_t imaginary) { return __builtin_complex(real, imaginary); }

SC_INLINE bool sc_isnan_COMPLEX(COMPLEX_t z) { return __real__ z != __real__ z || __imag__ z != __imag__ z; }

// As NumPy multiplies. C's own product tests each result for NaN, which keeps loops from using vectors.
SC_INLINE COMPLEX_t sc_multiply_COMPLEX(COMPLEX_t a, COMPLEX_t b) {
  return sc_make_COMPLEX(__real__ a * __real__ b - __imag__ a * __imag__ b, __real__ a * __imag__ b + __imag__ a * __real__ b);
}

// By Smith's method, as NumPy divides. C's own quotient calls a library that not every toolchain links.
SC_INLINE COMPLEX_t sc_divide_COMPLEX(COMPLEX_t a, COMPLEX_t b) {
  const ELEMENT_t x = __real__ a, y = __imag__ a, re = __real__ b, im = __imag__ b;
  if (re == 0 && im == 0) return sc_make_COMPLEX(x / LIBM(fabs)(re), y / LIBM(fabs)(re));
  const bool is_flat = LIBM(fabs)(re) >= LIBM(fabs)(im);
  const ELEMENT_t ratio = is_flat ? im / re : re / im, scale = 1 / (is_flat ? re + im * ratio : im + re * ratio);
  return is_flat ? sc_make_COMPLEX((x + y * ratio) * scale, (y - x * ratio) * scale) : sc_make_COMPLEX((x * ratio + y) * scale, (y * ratio - x) * scale);
}

// Complex numbers are ordered by their real parts first.
SC_INLINE bool sc_less_COMPLEX(COMPLEX_t a, COMPLEX_t b) {
  if (sc_isnan_COMPLEX(a) || sc_isnan_COMPLEX(b)) return false;
  return __real__ a < __real__ b || (__real__ a == __real__ b && __imag__ a < __imag__ b);
}

SC_INLINE bool sc_less_equal_COMPLEX(COMPLEX_t a, COMPLEX_t b) { return sc_less_COMPLEX(a, b) || a == b; }

SC_INLINE bool sc_greater_COMPLEX(COMPLEX_t a, COMPLEX_t b) { return sc_less_COMPLEX(b, a); }

SC_INLINE bool sc_greater_equal_COMPLEX(COMPLEX_t a, COMPLEX_t b) { return sc_less_equal_COMPLEX(b, a); }

SC_INLINE COMPLEX_t sc_maximum_COMPLEX(COMPLEX_t a, COMPLEX_t b) { return sc_isnan_COMPLEX(a) || sc_less_equal_COMPLEX(b, a) ? a : b; }

SC_INLINE COMPLEX_t sc_minimum_COMPLEX(COMPLEX_t a, COMPLEX_t b) { return sc_isnan_COMPLEX(a) || sc_less_equal_COMPLEX(a, b) ? a : b; }

SC_INLINE COMPLEX_t sc_sign_COMPLEX(COMPLEX_t z) { return z == 0 ? 0 : z / LIBM(cabs)(z); }

SC_INLINE COMPLEX_t sc_sigmoid_COMPLEX(COMPLEX_t z) { return sc_divide_COMPLEX(1, 1 + LIBM(cexp)(-z)); }

SC_INLINE COMPLEX_t sc_log1p_COMPLEX(COMPLEX_t z) { return LIBM(clog)(1 + z); }

static inline COMPLEX_t sc_expm1_COMPLEX(COMPLEX_t z) {
  ELEMENT_t x = __real__ z, y = __imag__ z, half = LIBM(sin)(y / 2);
  return sc_make_COMPLEX(LIBM(expm1)(x) * LIBM(cos)(y) - 2 * half * half, LIBM(exp)(x) * LIBM(sin)(y));
}

// Small integer powers are multiplied out, which keeps them exact.
static inline COMPLEX_t sc_any_power_COMPLEX(COMPLEX_t base, COMPLEX_t exponent) {
  ELEMENT_t n = __real__ exponent;
  if (exponent == 0) return 1;
  if (base == 0) return n > 0 ? 0 : sc_make_COMPLEX(LIBM(nan)(""), LIBM(nan)(""));
  if (__imag__ exponent != 0 || !(n > -100 && n < 100) || n != (int)n) return LIBM(cpow)(base, exponent);
  COMPLEX_t result = 1;
  for (int bits = n < 0 ? -n : n; bits; bits /= 2, base = sc_multiply_COMPLEX(base, base))
    if (bits & 1) result = result == 1 ? base : sc_multiply_COMPLEX(result, base);
  return n < 0 ? sc_divide_COMPLEX(1, result) : result;
}

SC_INLINE COMPLEX_t sc_power_COMPLEX(COMPLEX_t base, COMPLEX_t exponent) {
  return exponent == 2 ? sc_multiply_COMPLEX(base, base) : sc_any_power_COMPLEX(base, exponent);
}
