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

/* Four tokens and a state in one key. Like a decoder's contexts, the tokens depend on the data. */
i64 context(i64 tokens, i64 states) {
  i64 key = 0, state = states - 1;
  for (int age = 0; age < 4; age++)
    key = key * (tokens + 1) + (states > 5 || age > 1 ? tokens - age * states % tokens : 0);
  volatile i64 packed = key * states + state;
  return packed % states;
}

i64 capped_power(i64 side, i64 count) {
  i64 kept_side = side < 600 ? side : 600;
  return kept_side * kept_side * kept_side * kept_side * count;
}

/* No traced run reaches the second version, which overflows just as the first does. */
__attribute__((noipa)) static i64 large_version(i64 side, i64 count) { return side * side * side * count; }
i64 two_versions(i64 side, i64 count) {
  for (volatile i64 work = 0; work < 400 * (side + count); work++) {}
  return side + count > 100000 ? large_version(side, count) : side * side * side * count;
}
