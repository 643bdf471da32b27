// Ways to hold memory that a count of allocated bytes gets wrong.
#include <cstdint>
#include <map>
#include <vector>

extern "C" int64_t gather(int64_t count) {
  std::vector<int64_t> values;
  for (int64_t i = 0; i < count; ++i) {
    if (i % 3) values.push_back(i);
    else values.push_back(-i);
  }
  std::vector<int64_t> copy(values);
  return copy.back() + values.back();
}

extern "C" int64_t tabulate(int64_t count) {
  std::map<int64_t, int64_t> table;
  for (int64_t i = 0; i < count; ++i) table.emplace_hint(table.end(), i, i);
  return table.size();
}

extern "C" void reserve(int bytes) {
  void *volatile block = __builtin_malloc(bytes);
  __builtin_free(block);
}
