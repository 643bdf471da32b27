/* Integers that grow with n, each by a known law, and some that do no harm. */
#include <stdint.h>

int32_t scalar(int32_t n) { return n * 1000 + 7; }
int32_t triangle(int32_t n) { return n * (n + 1); }
int32_t late(int32_t n) { return n < 5000 ? 0 : n * 77; }
int64_t wide(int64_t n) { return n * n * 1000; }

/* Vectorized, with a tail whose last instruction depends on n. */
void lanes(int32_t *values, int32_t n) {
  for (int32_t i = 0; i < n; i++) values[i] += values[i + n];
}

void narrow(uint16_t *indexes, int32_t n) {
  for (int32_t i = 0; i < n; i++) indexes[i] = i;
}

/* As a compiler may write a structure of 16-bit fields: with no 16-bit store. */
uint64_t packed(const int32_t *field) { return (uint64_t)(uint16_t)*field << 48 | 1; }

uint32_t hash(const uint8_t *bytes, int64_t n) {
  uint32_t state = 2166136261u;
  for (int64_t i = 0; i < n; i++) state = (state ^ bytes[i]) * 16777619u;
  return state;
}

/* It follows a law until it wraps, which changes no result. */
uint32_t bucket(uint32_t key) { return key * 1000003u; }

/* These multiply in 64 bits, and none can overflow by accident. */
uint64_t spread(uint64_t key) { return key * 2654435761u % 1021; }
uint64_t fnv(uint64_t key) { return (14695981039346656037u + key) * 1099511628211u; }

uint64_t draw(uint64_t count) {
  uint64_t wide = count, narrow = count;
  while (count--) {
    wide = wide * 6364136223846793005u + 1442695040888963407u;
    narrow = narrow * 16807 % 2147483647;
  }
  return wide ^ narrow;
}

const char *row_of(const char *rows, int64_t row, int64_t width) { return rows + row * width; }
