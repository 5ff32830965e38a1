// A bit for each coordinate of a row, which lists those that are set in order and without a sort.

#define SC_MARKS_AT_ONCE 4096 // coordinates whose marks are tested together

// The length of `marks` for so many coordinates.
static inline int64_t sc_mark_room(int64_t extent) { return (extent / SC_MARKS_AT_ONCE + 1) * (SC_MARKS_AT_ONCE / 8); }

// Marks lie in bytes, since the updates of a longer word would wait for each other more often.
SC_INLINE void sc_set_mark(uint8_t *marks, int64_t coordinate) { marks[coordinate >> 3] |= 1u << (coordinate & 7); }

// Eight bytes, with the first in the lowest bits.
SC_INLINE uint64_t sc_word_at(const uint8_t *marks) {
  uint64_t word;
  __builtin_memcpy(&word, marks, sizeof word);
  return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap64(word) : word;
}

SC_INLINE void sc_set_word(uint8_t *marks, uint64_t word) {
  word = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap64(word) : word;
  __builtin_memcpy(marks, &word, sizeof word);
}

// One bit for each of 64 bools.
SC_INLINE uint64_t sc_bits(const bool *marks) {
  uint64_t bits = 0;
#ifdef __AVX2__
  typedef char bytes __attribute__((vector_size(32), aligned(1)));
  for (int n = 0; n < 64; n += 32) bits |= (uint64_t)(uint32_t)__builtin_ia32_pmovmskb256((bytes)(*(const bytes *)(marks + n) > 0)) << n;
#else
  for (int n = 0; n < 64; n += 8) bits |= sc_word_at((const uint8_t *)marks + n) * 0x0102040810204080 >> 56 << n;
#endif
  return bits;
}

// One bit for each of 64 words, set if the word has a mark.
SC_INLINE uint64_t sc_marked_words(const uint8_t *marks) {
  uint64_t empty = 0;
#ifdef __AVX2__
  typedef int64_t words __attribute__((vector_size(32), aligned(1)));
  typedef double signs __attribute__((vector_size(32)));
  SC_UNROLL(16)
  for (int n = 0; n < 64; n += 4) empty |= (uint64_t)__builtin_ia32_movmskpd256((signs)(*(const words *)(marks + 8 * n) == 0)) << n;
#else
  for (int n = 0; n < 64; n++) empty |= (uint64_t)!sc_word_at(marks + 8 * n) << n;
#endif
  return ~empty;
}

SC_INLINE uint64_t sc_first_bits(int64_t count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

// The place of the lowest set bit, or any number if there is none.
SC_INLINE int64_t sc_lowest_bit(uint64_t bits) {
#if defined(__BMI__) && defined(__x86_64__)
  return __builtin_ia32_tzcnt_u64(bits);
#else
  return __builtin_ctzll(bits | 1ull << 63);
#endif
}

#define SC_LISTED_AT_ONCE 3

// Lists the places of the set `bits`, counted from `base`, and returns how many there are. It may write
// SC_LISTED_AT_ONCE more, since a loop that mostly runs once is seldom mispredicted.
SC_INLINE int64_t sc_list_bits(uint64_t bits, int64_t base, sc_index *restrict list) {
  const int64_t count = __builtin_popcountll(bits);
  const sc_index *end = list + count;
  do {
    SC_UNROLL(SC_LISTED_AT_ONCE)
    for (int n = 0; n < SC_LISTED_AT_ONCE; n++, bits &= bits - 1) *list++ = base + sc_lowest_bit(bits);
  } while (list < end);
  return count;
}

#define SC_LISTED_WORDS 1024 // that are found before their bits are listed

// As sc_scan_marks, by counting zeros.
SC_INLINE int64_t sc_scan_words(uint8_t *restrict marks, int64_t low, int64_t high, sc_index *restrict sorted) {
  int64_t count = 0;
  for (int64_t word = low / SC_MARKS_AT_ONCE * 64; word <= high / 64;) {
    sc_index marked[SC_LISTED_WORDS + 64 + SC_LISTED_AT_ONCE];
    int64_t found = 0;
    for (; word <= high / 64 && found < SC_LISTED_WORDS; word += 64) {
      const uint64_t words = sc_marked_words(marks + 8 * word);
      if (words) found += sc_list_bits(words, word, marked + found);
    }
    for (int64_t n = 0; n < found; n++) {
      uint8_t *place = marks + 8 * (int64_t)marked[n];
      const uint64_t bits = sc_word_at(place);
      __builtin_memset(place, 0, 8);
      count += sc_list_bits(bits, 64 * (int64_t)marked[n], sorted + count);
    }
  }
  return count;
}

#if defined(__AVX512VBMI2__) && defined(__AVX512BW__) && defined(__x86_64__)
#define SC_COMPRESSES_BYTES 1
#else
#define SC_COMPRESSES_BYTES 0
#endif

typedef uint8_t sc_line __attribute__((vector_size(64), aligned(1)));

typedef int32_t sc_places __attribute__((vector_size(64), aligned(4)));

#if SC_COMPRESSES_BYTES
// The bytes that `chosen` has bits for, side by side. The header of the intrinsics would treble the time of a
// build, and AMD's processors wait for the old value of the result unless it is cleared first.
SC_INLINE sc_line sc_compress(sc_line bytes, uint64_t chosen) {
  sc_line packed;
  __asm__("vpxord %x0, %x0, %x0; vpcompressb %1, %0 %{%2%} %{z%}" : "=&v"(packed) : "v"(bytes), "Yk"(chosen));
  return packed;
}
#endif

#if SC_COMPRESSES_BYTES
// The places of the set `bits`, side by side.
SC_INLINE sc_line sc_places_of(uint64_t bits) {
  return sc_compress((sc_line)((sc_places){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x04040404 + 0x03020100), bits);
}
#endif

#if SC_COMPRESSES_BYTES
// Takes the first 16 of those, and moves the others up.
SC_INLINE sc_places sc_next_places(sc_line *places) {
  sc_places first;
  __asm__("vpmovzxbd %x1, %0; valignd $4, %1, %1, %1" : "=&v"(first), "+v"(*places));
  return first;
}
#endif

#define SC_LISTED_BYTES 1024 // that are found before their bits are listed

#define SC_LISTED_LINES (1 << 20) // whose coordinates are counted in 32 bits

#if SC_COMPRESSES_BYTES
// As sc_scan_marks. The bytes that have marks are first packed together, so that one
// instruction lists the bits of eight, however far apart they lay.
SC_INLINE int64_t sc_scan_bytes(sc_line *restrict lines, int64_t low, int64_t high, sc_index *restrict sorted) {
  typedef sc_index coordinates __attribute__((vector_size(16 * sizeof(sc_index)), aligned(sizeof(sc_index))));
  int64_t count = 0;
  for (int64_t line = low / 512, last = high / 512; line <= last;) {
    uint8_t packed[SC_LISTED_BYTES + 128];
    int32_t starts[SC_LISTED_BYTES + 128]; // the first coordinate of each packed byte, counted from `base`
    const int64_t base = 512 * line, stop = line + SC_LISTED_LINES < last ? line + SC_LISTED_LINES : last;
    int64_t found = 0;
    for (; line <= stop && found < SC_LISTED_BYTES; lines[line++] = (sc_line){0}) {
      uint64_t marked;
      __asm__("vptestmb %1, %1, %0" : "=Yk"(marked) : "v"(lines[line]));
      *(sc_line *)(packed + found) = sc_compress(lines[line], marked);
      sc_line places = sc_places_of(marked);
      int64_t n = found;
      found += __builtin_popcountll(marked);
      do *(sc_places *)(starts + n) = 8 * sc_next_places(&places) + (int32_t)(512 * line - base);
      while ((n += 16) < found);
    }
    __builtin_memset(packed + found, 0, 8);
    for (int64_t first = 0; first < found; first += 8) {
      const uint64_t bits = sc_word_at(packed + first);
      sc_line places = sc_places_of(bits);
      int64_t n = count;
      count += __builtin_popcountll(bits);
      do {
        sc_places place = sc_next_places(&places), start;
        __asm__("vpermd %2, %1, %0" : "=v"(start) : "v"(place >> 3), "v"(*(sc_places *)(starts + first)));
        *(coordinates *)(sorted + n) = __builtin_convertvector(start + (place & 7), coordinates) + (sc_index)base;
      } while ((n += 16) < count);
    }
  }
  return count;
}
#endif

// Writes the marked coordinates to `sorted`, and clears the marks. All lie from `low` to `high`.
// `sorted` has room for 15 more.
static int64_t sc_scan_marks(uint8_t *restrict marks, int64_t low, int64_t high, sc_index *restrict sorted) {
#if SC_COMPRESSES_BYTES
  return sc_scan_bytes((sc_line *)marks, low, high, sorted);
#else
  return sc_scan_words(marks, low, high, sorted);
#endif
}
