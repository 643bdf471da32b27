/* Values whose laws small runs get wrong. test_axes.py has the truth about each. */
#include <stdint.h>
#include <stdlib.h>

typedef int64_t i64;
volatile int kept;

i64 window(i64 frames, i64 streams) {
  kept = (int)streams * (int)(frames < 600 ? frames : 600) * 3000;
  return kept;
}

i64 pairs(i64 rows, i64 keys) {
  kept = (int)(rows * rows / keys);
  return kept;
}

i64 late(i64 rows, i64 columns) {
  if (rows < 2000) return rows * columns;
  kept = (int)rows * (int)columns;
  return kept;
}

i64 steps(i64 rows, i64 columns) {
  kept = (int)(rows / 3 * 3 + 9) * (int)columns * 50;
  return kept;
}

i64 mark(i64 count, i64 unused) {
  volatile char *marks = calloc(count, 1);
  for (int i = 0; i < count; i++) {
    kept = i * 4;
    marks[kept / 4] = 1;
  }
  i64 last = marks[count - 1];
  free((void *)marks);
  return last;
}
