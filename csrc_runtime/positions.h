// The one check that nearly every kernel makes. It has a header of its own, so that it is compiled apart, and quickly.

// Whether the positions of `parents` segments fail to rise from 0 to at most `length`.
static bool sc_bad_positions_INTEGER(const INTEGER_t *pos, int64_t parents, int64_t length) {
  INTEGER_t falls = pos[0] != 0 || pos[parents] > length;
  for (int64_t n = 0; n < parents; n++) falls |= pos[n + 1] < pos[n];
  return falls;
}
