// Elements that are NaN or infinite, and a shadow of memory that says where each came from.
#pragma once

#include <npu/window.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <unordered_map>

namespace npu::debugger {

// `bits16` and `bits32` are integers that may carry the bits of a float. Python has the same list.
enum class Format : int { f16, bf16, f32, bits16, bits32, other };

inline bool is_float(Format format) { return format <= Format::f32; }
inline int bytes_of(Format format) { return format == Format::f32 || format == Format::bits32 ? 4 : 2; }

inline uint32 bits_at(const char* address, Format format) { return bytes_of(format) == 4 ? peek<uint32>(address) : peek<uint16>(address); }

// All exponent bits of a bf16 include those of an f16, so the f16 mask serves for integers that may hold either.
inline uint32 exponent_mask(Format format) { return bytes_of(format) == 4 ? 0x7f800000 : format == Format::bf16 ? 0x7f80 : 0x7c00; }

inline bool is_finite(uint32 bits, Format format) { return (bits & exponent_mask(format)) != exponent_mask(format); }
inline bool is_nan(uint32 bits, Format format) { return (bits & (bytes_of(format) == 4 ? 0x7fffffff : 0x7fff)) > exponent_mask(format); }
inline bool is_poison(uint32 bits, Format format) { return bits == (bytes_of(format) == 4 ? 0xffffffff : 0xffff); }

// Names the instruction and the element at which a value stopped being finite. Where two meet, the smaller is kept.
using Origin = uint64;
constexpr int kElementBits = 20;
constexpr Origin kFromInfinities = 1ull << 62;  // Added where a NaN was made out of infinities that were given.
constexpr Origin kGiven = ~0ull - 1;            // An input, a constant, or memory that nothing wrote.
constexpr Origin kNoOrigin = ~0ull;

// Only elements that are not finite have entries. None is ever removed: it counts while its bits are still there.
class Origins {
 public:
  Origin of(const char* address, uint32 bits) const {
    const auto page = pages_.find(uint64(address) / kPageBytes);
    if (page == pages_.end()) return kNoOrigin;
    const Entry& entry = (*page->second)[uint64(address) % kPageBytes / 2];
    return entry.bits == bits ? entry.origin : kNoOrigin;
  }

  void set(const char* address, uint32 bits, Format format, Origin origin) {
    auto& page = pages_[uint64(address) / kPageBytes];
    if (!page) page = std::make_unique<Page>();
    (*page)[uint64(address) % kPageBytes / 2] = {origin, bits, format};
  }

  // The first origin of the floats between two addresses, and the lowest address that has it.
  std::pair<Origin, const char*> first_in(const char* begin, const char* end) const {
    std::pair<Origin, const char*> first{kGiven, nullptr};
    for (const auto& [number, page] : pages_) {
      for (size_t i = 0; i < page->size(); ++i) {
        const Entry& entry = (*page)[i];
        const char* address = reinterpret_cast<const char*>(number * kPageBytes + 2 * i);
        if (!is_float(entry.format) || address < begin || address + bytes_of(entry.format) > end) continue;
        if (bits_at(address, entry.format) == entry.bits) first = std::min(first, {entry.origin, address});
      }
    }
    return first;
  }

 private:
  static constexpr uint64 kPageBytes = 1024;

  struct Entry {
    Origin origin = kNoOrigin;
    uint32 bits = 0;
    Format format = Format::other;
  };
  using Page = std::array<Entry, kPageBytes / 2>;

  std::unordered_map<uint64, std::unique_ptr<Page>> pages_;
};

}  // namespace npu::debugger
