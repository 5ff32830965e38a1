// The built-in intrinsics. Each takes the extents, and then a pointer and strides for each operand.
// They are always inlined into a call whose extents are constant, so their tests and short loops vanish.

#define SC_PRAGMA(text) _Pragma(#text)

#define SC_UNROLL(n) SC_PRAGMA(GCC unroll n)

// Up to 6 rows by 4 vectors of C stay in registers while k runs. A long sum leaves the time to fetch them: so both
// their ends are requested first, and they are added last. The last vector begins `overlap` columns early, so as to
// end with its row, and adds nothing to those.
SC_INLINE void sc_gemm_registers_VECTOR(int64_t rows, int64_t vectors, int64_t overlap, int64_t k, ELEMENT_t *C, int64_t C_m,
                                        const ELEMENT_t *A, int64_t A_m, int64_t A_k, const ELEMENT_t *B, int64_t B_k) {
  const bool adds_last = k >= 64 || overlap;
  int64_t at[4];
  MASK_t is_new = {0};
  VECTOR_t sums[6][4] = {0};
  SC_UNROLL(4) for (int64_t v = 0; v < vectors; v++) at[v] = v * LANES - (v == vectors - 1 ? overlap : 0);
  SC_UNROLL(64) for (int64_t lane = 0; lane < LANES; lane++) is_new[lane] = -(lane >= overlap);
  SC_UNROLL(6) for (int64_t i = 0; i < rows; i++)
    SC_UNROLL(4) for (int64_t v = 0; v < vectors; v++)
      if (adds_last) __builtin_prefetch(&C[i * C_m + at[v] + v % 2 * (LANES - 1)], 1);
      else sums[i][v] = *(VECTOR_t *)&C[i * C_m + at[v]];
  for (int64_t p = 0; p < k; p++)
    SC_UNROLL(6) for (int64_t i = 0; i < rows; i++)
      SC_UNROLL(4) for (int64_t v = 0; v < vectors; v++)
        sums[i][v] += sc_splat_VECTOR(A[i * A_m + p * A_k]) * *(const VECTOR_t *)&B[p * B_k + at[v]];
  SC_UNROLL(6) for (int64_t i = 0; i < rows; i++)
    SC_UNROLL(4) for (int64_t v = 0; v < vectors; v++)
      if (adds_last) *(VECTOR_t *)&C[i * C_m + at[v]] += v < vectors - 1 ? sums[i][v] : sc_masked_VECTOR(is_new, sums[i][v]);
      else *(VECTOR_t *)&C[i * C_m + at[v]] = sums[i][v];
}

SC_INLINE void sc_dot_VECTOR(int64_t k, ELEMENT_t *s, const ELEMENT_t *x, int64_t x_k, const ELEMENT_t *y, int64_t y_k) {
  int64_t whole = x_k == 1 && y_k == 1 ? k / LANES * LANES : 0;
  VECTOR_t sums = {0};
  for (int64_t p = 0; p < whole; p += LANES) sums += *(const VECTOR_t *)&x[p] * *(const VECTOR_t *)&y[p];
  ELEMENT_t sum = whole ? sc_fold_add_VECTOR(sums) : 0;
  for (int64_t p = whole; p < k; p++) sum += x[p * x_k] * y[p * y_k];
  *s += sum;
}

SC_INLINE void sc_gemm_VECTOR(int64_t m, int64_t n, int64_t k, ELEMENT_t *C, int64_t C_m, int64_t C_n,
                              const ELEMENT_t *A, int64_t A_m, int64_t A_k, const ELEMENT_t *B, int64_t B_k, int64_t B_n) {
  const int64_t vectors = C_n == 1 && B_n == 1 && n >= LANES ? (n + LANES - 1) / LANES : 0, tall = m < 6 ? m : 6;
  const bool is_known = __builtin_constant_p(n); // only a constant number of vectors can stay in registers
  const int64_t wide = !is_known ? 1 : tall <= 3 || BYTES == 64 ? 4 : tall == 4 ? 3 : 2; // 64 bytes come with 32 registers
  const int64_t last = (vectors - 1) / wide * wide;
  for (int64_t i = 0; vectors && i < m; i += tall) {
    const int64_t rows = m % tall && i + tall > m ? m % tall : tall;
    for (int64_t v = 0; v < last; v += wide)
      sc_gemm_registers_VECTOR(rows, wide, 0, k, C + i * C_m + v * LANES, C_m, A + i * A_m, A_m, A_k, B + v * LANES, B_k);
    sc_gemm_registers_VECTOR(rows, is_known ? vectors - last : 1, vectors * LANES - n, k, C + i * C_m + last * LANES, C_m,
                             A + i * A_m, A_m, A_k, B + last * LANES, B_k);
  }
  for (int64_t i = 0; !vectors && i < m; i++)
    for (int64_t j = 0; j < n; j++) sc_dot_VECTOR(k, C + i * C_m + j * C_n, A + i * A_m, A_k, B + j * B_n, B_k);
}

// With contiguous columns of A this is a gemm of one row; otherwise it is a dot for each row.
SC_INLINE void sc_gemv_VECTOR(int64_t m, int64_t k, ELEMENT_t *y, int64_t y_m, const ELEMENT_t *A, int64_t A_m, int64_t A_k,
                              const ELEMENT_t *x, int64_t x_k) {
  sc_gemm_VECTOR(1, m, k, y, 0, y_m, x, 0, x_k, A, A_k, A_m);
}

SC_INLINE void sc_axpy_VECTOR(int64_t n, ELEMENT_t *y, int64_t y_n, const ELEMENT_t *a, const ELEMENT_t *x, int64_t x_n) {
  sc_gemm_VECTOR(1, n, 1, y, 0, y_n, a, 0, 0, x, 0, x_n);
}
