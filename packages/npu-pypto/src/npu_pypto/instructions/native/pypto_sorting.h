// Sorting and merging of records: a value in the low bytes, and its index in the high four.
#pragma once

#include <npu/library.h>

namespace npu::pypto {

using Record = uint64;
constexpr int64 kRecordBytes = sizeof(Record);

template <class T>
NPU_INLINE bool precedes(Record a, Record b) {
  const auto value = [](const Record& record) { return first<T>(splat_stored<T>(reinterpret_cast<const char*>(&record))); };
  const float x = value(a), y = value(b);
  return x > y || (x != x && y == y);
}

template <class T>
NPU_APART void sort_groups(const Window& dst, const Window& src, const Window& index) {
  constexpr int64 kGroup = 32, kSize = T::bits / 8;
  for (int64 row = 0; row < src.rows; ++row) {
    for (int64 start = 0; start < src.cols; start += kGroup) {
      Record sorted[kGroup];
      int64 count = 0;
      for (; count < kGroup && start + count < src.cols; ++count) {
        Record record = Record(peek<uint32>(index.at(index.rows > 1 ? row : 0, start + count))) << 32;
        __builtin_memcpy(&record, src.at(row, start + count), kSize);
        int64 at = count;
        for (; at > 0 && precedes<T>(record, sorted[at - 1]); --at) sorted[at] = sorted[at - 1];
        sorted[at] = record;
      }
      __builtin_memcpy(dst.at(row, start * kRecordBytes / kSize), sorted, count * kRecordBytes);
    }
  }
}

struct Run {
  const char *next, *end;
};

// It goes through scratch memory, since the result may replace one of the runs.
template <class T>
NPU_APART void merge(Core& core, char* to, int64 bytes, Run* runs, int count, bool until_one_ends) {
  char* merged = static_cast<char*>(core.scratch(0, bytes));
  __builtin_memset(merged, 0xff, bytes);
  for (int64 done = 0; done < bytes; done += kRecordBytes) {
    Run* best = nullptr;
    for (Run* run = runs; run < runs + count; ++run) {
      if (run->end - run->next < kRecordBytes) continue;
      if (!best || precedes<T>(peek<Record>(run->next), peek<Record>(best->next))) best = run;
    }
    if (!best) break;
    __builtin_memcpy(merged + done, best->next, bytes - done < kRecordBytes ? bytes - done : kRecordBytes);
    best->next += kRecordBytes;
    if (until_one_ends && best->end - best->next < kRecordBytes) break;
  }
  __builtin_memcpy(to, merged, bytes);
}

template <class T>
NPU_APART void merge_runs(Core& core, const Window& dst, const Window& src, int64 length) {
  const int64 bytes = length * T::bits / 8;
  for (int64 start = 0; src.rows > 0 && length > 0 && start + 4 * length <= src.cols; start += 4 * length) {
    Run runs[4];
    for (int i = 0; i < 4; ++i) runs[i] = {src.at(0, start) + i * bytes, src.at(0, start) + (i + 1) * bytes};
    merge<T>(core, dst.at(0, start), 4 * bytes, runs, 4, false);
  }
}

template <class T, int Count>
NPU_APART void merge_lists(Core& core, const Window& dst, const Window (&lists)[Count], bool until_one_ends) {
  Run runs[Count];
  for (int i = 0; i < Count; ++i) runs[i] = {lists[i].at(0, 0), lists[i].at(0, lists[i].empty() ? 0 : lists[i].cols)};
  if (!dst.empty()) merge<T>(core, dst.at(0, 0), dst.cols * T::bits / 8, runs, Count, until_one_ends);
}

}  // namespace npu::pypto
