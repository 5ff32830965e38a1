// Rows of plain numbers in a text, for interop/files/plain.py. Kernels do not depend on this.
// The text ends with a line feed, at which every scan stops. A reader returns the end of its number, or null.

static inline const char *sc_past_blanks(const char *at) {
  while (*at == ' ' || *at == '\t') at++;
  return at;
}

static inline bool sc_is_line_end(const char *at) { return at[*at == '\r'] == '\n'; }

static inline bool sc_is_digit(char c) { return (uint8_t)(c - '0') < 10; }

static inline const char *sc_read_integer(const char *at, int64_t *value) {
  const char *digits = at + (*at == '-' || *at == '+'), *end = digits;
  uint64_t magnitude = 0;
  for (; sc_is_digit(*end); end++) magnitude = 10 * magnitude + (*end - '0');
  *value = *at == '-' ? 0 - magnitude : magnitude;
  return end == digits || end - digits > 19 || magnitude > INT64_MAX ? 0 : end;
}

// A power of ten is at least `mantissa * scale / 2^64`, and less than that with one added to its mantissa.
typedef struct { uint64_t mantissa; double scale; } sc_power;

#define SC_POWERS 280 // on either side of 10^0; with 19 digits, no product leaves the normal numbers

// The digits times a power of ten bound the number from both sides. Unless both bounds round alike, which leaves one
// number in some hundreds, `strtod` decides. It is too slow to read them all.
static inline const char *sc_read_real(const char *at, const sc_power *powers, double *value) {
  extern double strtod(const char *, char **);
  const char *first = at + (*at == '-' || *at == '+'), *end = first;
  const uint64_t full = 1000000000000000000; // further digits are dropped
  char *stop;
  if ((*first | 32) == 'i' || (*first | 32) == 'n') return *value = strtod(at, &stop), stop == at || stop[-1] == ')' ? 0 : stop;
  uint64_t digits = 0;
  int64_t exponent = 0, written = 0;
  for (; sc_is_digit(*end); end++) {
    if (digits < full) digits = 10 * digits + (*end - '0');
    else exponent++;
  }
  const bool has_point = *end == '.';
  for (end += has_point; sc_is_digit(*end); end++)
    if (digits < full) digits = 10 * digits + (*end - '0'), exponent--;
  if (end - first == has_point || ((*end | 32) == 'e' && !(end = sc_read_integer(end + 1, &written)))) return 0;
  if (!digits) return *value = *at == '-' ? -0.0 : 0.0, end;
  if (written >= -SC_POWERS - exponent && written <= SC_POWERS - exponent) {
    const sc_power power = powers[SC_POWERS + exponent + written];
    const int shift = __builtin_clzll(digits);
    const uint64_t low = (unsigned __int128)(digits << shift) * power.mantissa >> 64;
    const uint64_t high = low + 2 + (digits < full ? 0 : 1ull << shift);
    *value = (double)low * (power.scale / (1ull << shift)) * (1 - 2 * (*at == '-'));
    if ((double)low == (double)high) return end;
  }
  return *value = strtod(at, &stop), stop == end ? end : 0; // it stops elsewhere under a locale of decimal commas
}

// To the next cell. Blanks separate cells unless there is a `delimiter`.
static inline const char *sc_past_gap(const char *at, char delimiter) {
  const char *next = sc_past_blanks(at);
  return !delimiter ? (next > at ? next : 0) : *next == delimiter ? sc_past_blanks(next + 1) : 0;
}

// Each seat has the lines between two of the `bounds`, and counts those that are not blank.
static void sc_count_rows_INTEGER(int64_t seat, int64_t team, const char *text, const int64_t *bounds, int64_t *counts) {
  int64_t count = 0;
  for (const char *at = text + bounds[seat], *end = text + bounds[seat + 1]; at < end; at = (char *)__builtin_memchr(at, '\n', end - at) + 1)
    count += !sc_is_line_end(sc_past_blanks(at));
  counts[seat] = count, (void)team;
}

// A row has an index for each of the `order` extents, counted from 1, and then `width` values. `coordinates` has `room`
// for each dimension. A seat fills the rows from its element of `places` on, and sets that to -1 at a fault.
static void sc_read_rows_INTEGER(int64_t seat, int64_t team, const char *text, const int64_t *bounds, int64_t *places, int64_t delimiter,
                                 int64_t order, const int64_t *extents, INTEGER_t *coordinates, int64_t room,
                                 int64_t width, bool are_integers, const sc_power *powers, void *values) {
  const char *at = text + bounds[seat], *end = text + bounds[seat + 1];
  int64_t row = places[seat], index;
  for (places[seat] = -1, (void)team; at < end; at += 1 + (*at == '\r')) {
    if (sc_is_line_end(at = sc_past_blanks(at))) continue;
    for (int64_t cell = 0; cell < order + width; cell++) {
      if (cell && !(at = sc_past_gap(at, delimiter))) return;
      const int64_t place = row * width + cell - order;
      if (cell < order) {
        if (!(at = sc_read_integer(at, &index)) || index < 1 || index > extents[cell]) return;
        coordinates[cell * room + row] = (INTEGER_t)(index - 1);
      } else if (!(at = are_integers ? sc_read_integer(at, (int64_t *)values + place) : sc_read_real(at, powers, (double *)values + place))) {
        return;
      }
    }
    if (!sc_is_line_end(at = sc_past_blanks(at))) return;
    row++;
  }
  places[seat] = row;
}
