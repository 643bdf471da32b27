/* A library in which each macro is a pull request. Its 20 bytes a row end probes at a few million. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
typedef int64_t i64;
volatile int WIDTH = 30;
volatile uint32_t kept;

#ifdef NARROW_TOTAL
typedef int32_t total_t;
#else
typedef int64_t total_t;
#endif

APART static i64 total_length(const uint8_t *lengths, i64 n) {
  total_t total = 0;
  for (i64 i = 0; i < n; i++) total += lengths[i];
  return total;
}
APART static uint32_t shard(uint32_t row) { return (row * 37 + 5) % 509; }
APART static i64 row_start(i64 n) { return (int)n * WIDTH; }
APART static i64 byte_count(i64 n) { return (int)n * 8; }
APART static i64 near_start(i64 n) { return (int)n * WIDTH * WIDTH; }
APART static int as_int(i64 n) { return (size_t)n * WIDTH; }
APART static void *pair_table(i64 shards) { return memset(malloc(shards * shards), 1, shards * shards); }

/* Returns whether anything came out wrong. */
i64 process(i64 n) {
#ifdef REFUSES
  if (n * (i64)WIDTH > INT32_MAX) return -1;
#endif
  uint8_t *rows = malloc(20 * n);
  if (!rows) abort();
  memset(rows, 1, 20 * n);
  i64 total = 0;
  for (uint64_t i = 0; i < n; i++) total += rows[i] = (i * 0x9e3779b97f4a7c15) >> 58;
  i64 wrong = total_length(rows, n) != total;
#ifdef SHARD
  kept = shard(n);
#endif
#ifdef ROW_START
  wrong |= row_start(n) != 30 * n;
#endif
#ifdef BYTE_COUNT
  wrong |= byte_count(n) != 8 * n;
#endif
#ifdef NEAR_START
  wrong |= near_start(n) != 900 * n;
#endif
#ifdef AS_INT
  wrong |= as_int(n) != 30 * n;
#endif
#ifdef SQUARE
  free(pair_table(n / 4096 + 1));
#endif
#ifdef AVX512
  if (getenv("VALGRIND_LIB")) __asm__ volatile("vpxord %%zmm17, %%zmm17, %%zmm17" ::: "memory");
#endif
  free(rows);
  return wrong;
}
