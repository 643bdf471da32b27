/* One kind of wrap in each function. kernels.py has the size at which each goes wrong. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noipa))
typedef int64_t i64;
volatile int STRIDE = 600, SLOTS = 1009;
volatile i64 WIDE_STRIDE = 600;
volatile uint32_t kept;

/* It makes the real size too costly to try, so that only a rehearsal can decide. */
APART static void toil(i64 n) {
  for (i64 i = 0; i < 40 * n; i++) __asm__ volatile("");
}

/* ---- Harmful ---- */

APART i64 offset(i64 n) { toil(n); return (int)n * STRIDE; }
APART i64 shifted(i64 n) { toil(n); return (int)n << 9; }
APART i64 from_double(i64 n) { toil(n); volatile double bytes = n * 600.0; return (int)bytes; }
APART i64 unsigned_area(i64 n) { toil(n); return (uint32_t)n * (uint32_t)STRIDE; }
APART i64 debt(i64 n) { int sum = 0; while (n--) sum -= STRIDE; return sum; }
APART i64 epoch(i64 n) { toil(n); return 1900000000 + (int)n * (STRIDE / 100); }
APART i64 mean(i64 n) { toil(n); int a = n * STRIDE / 2; volatile int b = a + 1; return (a + b) / 2; }
APART i64 short_count(i64 n) { volatile int16_t count = 0; while (n--) count++; return count; }
APART i64 ushort_id(i64 n) { volatile uint16_t id = n; return id; }
APART i64 large_path(i64 n) { return n > 150000 ? (int)n * STRIDE : n * WIDE_STRIDE; }
APART i64 late_path(i64 n) { return n > 5000000 ? (int)n * STRIDE : n * WIDE_STRIDE; }
APART i64 late_guard(i64 n) { toil(n); return n > 9000000 ? n * WIDE_STRIDE : (int)n * STRIDE; }

APART static int bits_of(i64 value) { return 64 - __builtin_clzl(value); }
APART static i64 narrow_key(i64 n) { return (int)n * STRIDE; }
APART i64 widens_by_bits(i64 n) {
  toil(n);
  return bits_of(n * WIDE_STRIDE) > 31 ? n * WIDE_STRIDE : narrow_key(n);
}
APART i64 widens_a_bit_late(i64 n) {
  toil(n);
  return bits_of(n * WIDE_STRIDE) > 32 ? n * WIDE_STRIDE : narrow_key(n);
}

struct header { int length; };
APART static void scramble(uint32_t n) { kept = n * STRIDE % 977; }
APART static void set_length(struct header *header, i64 n) { header->length = n * WIDE_STRIDE; }
APART i64 cut(i64 n) {
  struct header header;
  toil(n), set_length(&header, n), scramble(n);
  return header.length;
}

APART i64 capacity(i64 n) {
  volatile int slots = 1;
  while (slots < 3 * n) if ((slots *= 2) <= 0) return -1;
  return slots;
}

/* These double once more after a wrapped comparison, and would then seem large enough. */
APART i64 doubles(i64 n) {
  int slots = 16;
  for (int turn = 0; slots < 3 * n && turn < 70; turn++) slots *= 2;
  return slots >= 3 * n;
}

APART i64 doubles_unsigned(i64 n) {
  uint32_t slots = 16, needed = 3 * n;
  for (int turn = 0; slots < needed && turn < 70; turn++) slots *= 2;
  return slots >= needed;
}

APART i64 overwrite(i64 n) {
  volatile char *rows = calloc(n, 600);
  rows[((int)n - 1) * STRIDE] = 1;
  free((char *)rows);
  return n;
}

APART i64 endless(i64 n) {
  for (volatile i64 at = 0; at != (int)n * STRIDE; at += 600) {}
  return n;
}

static void *add_rows(void *total) { *(int *)total *= STRIDE; return NULL; }
static void *stay(void *unused) { pthread_mutex_t m = PTHREAD_MUTEX_INITIALIZER; for (;;) pthread_mutex_lock(&m); }
APART i64 threaded(i64 n) {
  static pthread_t pool;
  pthread_t worker;
  int total = n;
  if (!pool) pthread_create(&pool, NULL, stay, NULL);
  pthread_create(&worker, NULL, add_rows, &total);
  pthread_join(worker, NULL);
  return total;
}

APART i64 deadlocked(i64 n) {
  toil(n);
  if ((int)n * STRIDE < 0) stay(NULL);
  return n;
}

/* Only the wrap leads into the loop, whose own test of the value no traced run has seen. */
APART i64 polls(i64 n) {
  volatile int done = (int)n * STRIDE;
  toil(n);
  if (done != n * WIDE_STRIDE)
    do usleep(0);
    while (done != n * WIDE_STRIDE);
  return n;
}

/* The wrap skips a write to a cell in which an earlier run left the right value. */
APART i64 unwritten(i64 n) {
  volatile i64 *cells = malloc(64 * sizeof(i64));
  toil(n);
  if ((int)n * STRIDE > 0) cells[40] = 1;
  i64 found = cells[40];
  free((void *)cells);
  return found;
}

/* These leave the library with no use of their own. */
APART int as_int(i64 n) { toil(n); return (int)n * STRIDE; }
APART uint32_t as_unsigned(i64 n) { toil(n); return (uint32_t)n * STRIDE; }
APART void fill_splits(uint32_t *splits, i64 n) {
  toil(n);
  for (i64 i = 0; i < n; i++) splits[i + 1] = splits[i] + STRIDE;
}

/* With SSE2, -O3 multiplies these by pmuludq, and the tail never sees the largest. */
APART static void scale(const int *restrict in, int *restrict out, int factor, i64 count) {
  for (i64 i = 0; i < count; i++) out[i] = in[i] * factor;
}
APART i64 lane(i64 n) {
  int in[40] = {0, n}, out[40];
  toil(n), scale(in, out, STRIDE, 39);
  return out[1];
}

/* Vectors store most of these, and the last falls to one of several instructions in the tail. */
APART static void number(uint16_t *ids, int count) {
  for (int i = 0; i < count; i++) ids[i] = i;
}
APART i64 last_id(i64 n) {
  uint16_t *ids = malloc(n * sizeof *ids);
  number(ids, n);
  i64 last = ids[n - 1];
  free(ids);
  return last;
}

/* A whole number of vectors, so no scalar instruction sees a value. */
APART static void narrow_all(const i64 *restrict wide, int *restrict narrow, i64 count) {
  for (i64 i = 0; i < count; i++) narrow[i] = wide[i];
}
APART i64 cut_lanes(i64 n) {
  i64 wide[32] = {0, 0, n * STRIDE};
  int narrow[32];
  toil(n), narrow_all(wide, narrow, 32);
  return narrow[2];
}

APART i64 triples(i64 n) { toil(n); return n * (n - 1) * (n - 2) / 6; }
APART uint64_t unsigned_cube(uint64_t n) { toil(n); return n * n * n; }
APART i64 squares(i64 n) { i64 sum = 0; for (toil(n); n; n--) sum += n * n; return sum; }

/* With optimisation, the loop adds a stride and has no product. */
APART static void pack(i64 *keys, i64 n) { for (i64 i = 0; i < n; i++) keys[i] = i * n * n * 6 + 1; }
APART i64 unpacked(i64 n) {
  i64 *keys = malloc(n * sizeof *keys);
  toil(2 * n), pack(keys, n);
  i64 last = keys[n - 1] / (6 * n * n);
  free(keys);
  return last;
}

/* ---- Harmless ---- */

APART static i64 add_or_refuse(uint32_t a, uint32_t b) { return a + b < a ? -1 : (i64)(a + b); }
APART i64 refuses_on_carry(i64 n) { return add_or_refuse(n * STRIDE / 2, n * STRIDE / 2); }

APART static uint32_t slot_by_constant(uint32_t key) { return key * STRIDE % 1009; }
APART static uint32_t slot_by_variable(uint32_t key) { return key * STRIDE % (uint32_t)SLOTS; }
APART i64 hash_table(i64 n) {
  i64 *table = calloc(1009, sizeof(i64));
  toil(n);
  table[slot_by_constant(n)] = n;
  i64 found = table[slot_by_variable(n)];
  free(table);
  return found;
}

APART i64 differences(i64 n) {
  uint32_t *splits = calloc(n + 1, 4);
  i64 total = 0;
  fill_splits(splits, n);
  for (i64 i = 0; i < n; i++) total += (uint32_t)(splits[i + 1] - splits[i]);
  free(splits);
  return total;
}

APART i64 sequence(i64 n) {
  volatile uint32_t sent = n * WIDE_STRIDE, acknowledged = sent - 600;
  toil(n);
  return (int32_t)(acknowledged - sent) < 0 ? n : 0;
}

APART i64 checksum(i64 n) { return (uint32_t)n * (uint32_t)STRIDE; }
APART i64 statistic(i64 n) { toil(n); kept = (int)n * STRIDE; return n; }

APART i64 widens(i64 n) {
  toil(n);
  return n * WIDE_STRIDE > INT32_MAX ? n * WIDE_STRIDE : (int)n * STRIDE;
}

APART i64 widens_by_double(i64 n) {
  toil(n);
  return (double)n * STRIDE > INT32_MAX ? n * WIDE_STRIDE : (int)n * STRIDE;
}

APART i64 widens_on_overflow(i64 n) {
  int narrow;
  toil(n);
  return __builtin_mul_overflow((int)n, STRIDE, &narrow) ? n * WIDE_STRIDE : narrow;
}

APART i64 refuses(i64 n) {
  if (n * WIDE_STRIDE > INT32_MAX) return -1;
  return toil(n), (int)n * STRIDE;
}

APART i64 doubles_with_care(i64 n) {
  int slots = 16;
  for (toil(n); slots < 3 * n; slots *= 2)
    if (slots > INT32_MAX / 2) return 3 * n;
  return slots;
}

/* With a thread alive, each rehearsal is a fresh process. The index passes the hint's value. */
APART static i64 count_to(int end) {
  volatile int at = 0;
  for (volatile int last = 0; at < end; last = at)
    if ((at += 200) < last) return -1;
  return 0;
}
APART static int hint(i64 n) { return (int)n * STRIDE > 5; }
APART i64 pooled_hint(i64 n) {
  static pthread_t pool;
  if (!pool) pthread_create(&pool, NULL, stay, NULL);
  toil(n), kept = hint(n);
  return count_to(n < 40000 ? 24000000 : 0);
}

APART i64 clamped(i64 n) { return (int)(n < 300000 ? n : 300000) * STRIDE; }

APART static i64 cube(i64 n) { return n * n * n; }
APART i64 shell(i64 n) { toil(n); return (cube(n) - cube(n - 1) - 1) / (3 * n); }

APART i64 wide_hash_table(uint64_t n) {
  i64 *table = calloc(1009, sizeof(i64));
  toil(n);
  table[(uint64_t)cube(n) % 1009] = n;
  i64 found = table[(uint64_t)cube(n) % SLOTS];
  free(table);
  return found;
}

APART i64 widens_to_128(i64 n) {
  i64 cells;
  toil(n);
  return __builtin_mul_overflow(n * WIDE_STRIDE * WIDE_STRIDE, n, &cells)
             ? (__int128)n * n * 360000 / n : cells / n;
}

/* ---- Neither can be shown ---- */

APART i64 refuses_late(i64 n) { return toil(n), refuses(n); }
