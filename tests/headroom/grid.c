/* Wraps whose laws have several axes. test_headroom.py has the truth about each. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
typedef int64_t i64;
volatile uint32_t kept;

/* Two callers share it, so its one instruction follows the larger of their laws. */
APART static int in_bytes(int cells) { return cells * 4; }
APART static uint32_t scramble(uint32_t rows, uint32_t columns) { return rows * columns * 9001; }

APART i64 padded(i64 rows, i64 columns) {
  kept = scramble(rows, columns) % 1009;
  return in_bytes((int)rows * ((int)columns + 2));
}
APART i64 square(i64 columns) { return in_bytes((int)columns * (int)columns); }
APART i64 capped(i64 rows, i64 columns, i64 cap) {
  return (int)rows * 8 * (int)(columns < cap ? columns : cap);
}

APART void fill(i64 bytes) {
  char *block = memset(malloc(bytes), 1, bytes);
  __asm__ volatile("" ::"r"(block) : "memory");
  free(block);
}

APART uint32_t wrapping_sum(i64 count) {
  kept = 0;
  for (i64 i = 0; i < count; i++) kept += 20;
  return kept;
}

/* Neither shows its overflow in runs of a few hundred elements. */
APART i64 block_of(i64 place) {
  volatile uint16_t block = place / 4096;
  return block;
}
APART i64 late_product(i64 count) {
  if (count < 5000000) return 7 * count;
  volatile int product = 7 * (int)count;
  return product;
}
