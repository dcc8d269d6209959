// Makes the windows that instructions work on, and checks their bounds.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <optional>
#include <utility>

#include "launch.h"
#include "staging.h"

namespace npu {
namespace {

using int128 = __int128;

constexpr const char* kSpaceNames[] = {"GM", "UB", "L1", "L0A", "L0B", "L0C", "the bias buffer", "the scaling buffer",
                                       "the left scale buffer", "the right scale buffer"};
constexpr int kFractalShift = __builtin_ctz(chip::kFractalRows);
// Far beyond any memory, and small enough that the product of three still fits 128 bits.
constexpr int64 kHuge = 1ll << 40;

// An output of this size would leave a thread's share of the caches before anything read it.
constexpr int64 kLargeOutputBytes = 4 << 20;

struct Message {
  char text[400];

  __attribute__((format(printf, 2, 3))) explicit Message(const char* format, ...) {
    va_list values;
    va_start(values, format);
    std::vsnprintf(text, sizeof text, format, values);
    va_end(values);
  }
};

bool is_huge(int64 value) { return value > kHuge || value < -kHuge; }

void lay_out(Window& window, const TileSpec& spec, int64 pitch) {
  const bool transposed = spec.layout == Layout::DN || spec.layout == Layout::ZN || spec.layout == Layout::NN;
  Axis &across = transposed ? window.col : window.row, &along = transposed ? window.row : window.col;
  along.stride = 1;
  if (spec.layout == Layout::ND || spec.layout == Layout::DN) {
    across.stride = pitch;
    return;
  }
  across.stride = spec.block;
  along.shift = __builtin_ctz(spec.block);
  if (spec.layout == Layout::NZ || spec.layout == Layout::ZN) {
    along.block_stride = pitch * spec.block;
  } else {
    along.block_stride = int64(spec.block) << kFractalShift;
    across.shift = kFractalShift;
    across.block_stride = pitch << kFractalShift;
  }
}

Fiber* owner_of(Fiber& core, Space space, int subblock) {
  if (core.memory[int(space)]) return &core;
  if (core.launch->block_size == 1) return nullptr;
  if (space != Space::ub) return &core.block->cores[0];
  return &core.block->cores[1 + (subblock == 1)];
}

// A byte of a GM window that belongs to no element of its argument, if there is one. The window must not be empty.
std::optional<int64> foreign_byte(const OwnBytes& own, Window window) {
  if (window.row.blocked() || (window.row.stride == 1 && window.col.stride != 1)) window = window.transposed();
  if (window.col.blocked()) {
    Window strip = window;
    strip.col = {1};
    for (int64 col = 0; col < window.cols; col += strip.cols) {
      strip.cols = std::min(window.col.run(col), window.cols - col);
      strip.address = window.address + (window.col.offset(col) * window.bits >> 3);
      if (const auto found = foreign_byte(own, strip)) return found;
    }
    return std::nullopt;
  }
  const auto check = [&](int64 first, int64 last) -> std::optional<int64> {
    const int64 end = window.address + (((last + 1) * window.bits + 7) >> 3);
    const int64 found = own.first_foreign(window.address + (first * window.bits >> 3), end);
    return found < end ? std::optional(found) : std::nullopt;
  };
  const int64 down = (window.rows - 1) * window.row.stride, across = (window.cols - 1) * window.col.stride;
  const int64 least = std::min<int64>(down, 0) + std::min<int64>(across, 0), greatest = down + across - least;
  if (!own.has_gaps()) return check(least, greatest);
  if (const auto found = check(least, least)) return found;
  if (const auto found = check(greatest, greatest)) return found;
  // Where the gaps repeat from one row or column to the next, the first stands for all.
  const auto distinct = [&](int64 count, const Axis& axis) { return axis.stride * window.bits % (own.period() * 8) ? count : 1; };
  const int64 rows = distinct(window.rows, window.row), run = window.col.stride == 1 ? window.cols : 1;
  const int64 cols = run > 1 ? 1 : distinct(window.cols, window.col);
  for (int64 row = 0; row < rows; ++row) {
    for (int64 col = 0; col < cols; ++col) {
      if (const auto found = check(window.offset(row, col), window.offset(row, col) + run - 1)) return found;
    }
  }
  return std::nullopt;
}

Message foreign_write(const OwnBytes& own, const char* name, int64 byte) {
  if (byte >= 0 && byte < own.span()) {
    return Message("a write reaches byte %lld of `%s`, which is in a gap between the elements of the tensor that was passed", byte, name);
  }
  return Message("a write reaches byte %lld of `%s`, and the tensor that was passed spans %lld bytes", byte, name, own.span());
}

NPU_APART Window checked_tile(Fiber& core, int site, const void* pc, const TileSpec& spec, int64 address, int64 rows, int64 cols,
                              int64 row, int64 col, int64 pitch, int subblock) {
  const char* memory = kSpaceNames[int(spec.space)];
  const char* kind = "TILE_OUT_OF_BOUNDS";
  const Fiber* owner = owner_of(core, spec.space, subblock);
  if (!owner) core.fail(site, pc, kind, Message("`%s` is in %s, which this core lacks", spec.name, memory).text);
  if (rows < 0 || cols < 0) {
    core.fail(site, pc, kind, Message("the valid shape of `%s` is [%lld, %lld]", spec.name, rows, cols).text);
  }
  Window window{owner->memory[int(spec.space)] + address, rows, cols, {}, {}, spec.bits, spec.space, owner->index, address, spec.name, &spec};
  window.row.origin = row, window.col.origin = col;
  lay_out(window, spec, pitch < 0 ? spec.pitch : pitch);
  if (window.empty()) return window;

  const int64 size = core.launch->program.memory[int(spec.space)];
  const bool wild = row < 0 || col < 0 || is_huge(row) || is_huge(col) || is_huge(rows) || is_huge(cols) || is_huge(pitch);
  const int128 end = wild ? 0 : address + ((farthest(window.row, rows) + farthest(window.col, cols) + 1) * spec.bits + 7) / 8;
  const bool in_memory = !wild && address >= 0 && end <= size;
  if (wild || row + rows > spec.rows || col + cols > spec.cols) {
    const Message message("[%lld, %lld] elements at [%lld, %lld] leave the tile `%s`, which is [%lld, %lld]", rows, cols, row,
                          col, spec.name, spec.rows, spec.cols);
    Observer* observer = core.launch->observer;
    if (!in_memory || !observer || !observer->past_edge(core, site, kind, message.text)) core.fail(site, pc, kind, message.text);
  } else if (!in_memory) {
    const Message message("`%s` spans bytes %lld to %lld of %s, which has %lld", spec.name, address, int64(end), memory, size);
    core.fail(site, pc, kind, message.text);
  }
  return window;
}

}  // namespace

Window Core::tile(int site, const TileSpec& spec, int64 address, int64 rows, int64 cols, int64 row, int64 col,
                  int64 pitch, int subblock) {
  Fiber& core = *static_cast<Fiber*>(this);
  // Most windows lie within a plain tile that lies within this core's UB, which is quickly seen.
  const bool by_rows = spec.layout == Layout::ND, is_plain = (by_rows || spec.layout == Layout::DN) && pitch < 0;
  const bool in_tile = (rows | cols | row | col) >= 0 && rows <= spec.rows - row && cols <= spec.cols - col;
  const int64 bytes = (spec.rows * spec.cols * spec.bits + 7) >> 3;
  if (char* const ub = core.memory[int(Space::ub)]; ub && spec.space == Space::ub && is_plain && in_tile && address >= 0 && address <= ub_bytes - bytes) {
    const Axis down{by_rows ? spec.pitch : 1, row}, along{by_rows ? 1 : spec.pitch, col};
    return {ub + address, rows, cols, down, along, spec.bits, Space::ub, index, address, spec.name, &spec};
  }
  return checked_tile(core, site, NPU_CALLER, spec, address, rows, cols, row, col, pitch, subblock);
}

Window Core::view(int site, int pointer, int bits, int64 byte_offset, const Extent* axes, int rank, Dim rows, Dim cols, Use use) {
  Fiber& core = *static_cast<Fiber*>(this);
  const Storage& storage = core.launch->storages[pointer];
  const char* name = core.launch->program.pointers[pointer].name;
  const char* kind = "GM_OUT_OF_BOUNDS";
  if (rows.size < 0 || cols.size < 0) {
    core.fail(site, NPU_CALLER, kind, Message("the window of `%s` is [%lld, %lld]", name, rows.size, cols.size).text);
  }
  Window window{storage.data, rows.size, cols.size, {}, {}, bits, Space::gm, pointer, 0, name, nullptr};
  if (window.empty()) return window;

  bool wild = is_huge(rows.size) || is_huge(cols.size) || is_huge(rows.step) || is_huge(cols.step);
  int128 first = 0, below = 0, above = 0;
  int crossed = -1;
  int128 from = 0, to = 0;
  for (int axis = 0; axis < rank && !wild; ++axis) {
    const Extent& extent = axes[axis];
    int128 least = extent.start, greatest = extent.start;
    const int shift = extent.block ? __builtin_ctz(extent.block) : 0;
    int64 in_block = extent.start & ((1ll << shift) - 1);
    wild = is_huge(extent.stride) || (extent.block && extent.stride < 0);
    for (const Dim* dim : {&rows, &cols}) {
      if (dim->axis != axis || wild) continue;
      const int128 reach = int128(dim->size - 1) * dim->step;
      Axis& along = dim == &rows ? window.row : window.col;
      (reach < 0 ? least : greatest) += reach;
      if (extent.block) {
        along = {1, std::exchange(in_block, 0), extent.stride, shift};
        above += farthest(along, dim->size);
      } else {
        along.stride = dim->step * extent.stride;
        (reach * extent.stride < 0 ? below : above) += reach * extent.stride;
      }
    }
    first += int128(extent.start >> shift) * extent.stride + in_block;
    if (crossed < 0 && (least < 0 || greatest >= extent.size)) crossed = axis, from = least, to = greatest;
  }
  const int128 begin = byte_offset + ((first + below) * bits >> 3), end = byte_offset + (((first + above + 1) * bits + 7) >> 3);
  const bool in_storage = !wild && begin >= storage.begin - storage.data && end <= storage.end - storage.data;
  const auto crossing = [&] {
    return Message("indices %lld to %lld leave axis %d of `%s`, which has %lld elements", int64(from), int64(to), crossed, name,
                   axes[crossed].size);
  };
  if (!in_storage) {
    if (crossed >= 0) core.fail(site, NPU_CALLER, kind, crossing().text);
    const Message message("bytes %lld to %lld of `%s` are outside its storage, which has %lld bytes from there", int64(begin),
                          int64(end), name, int64(storage.end - storage.data));
    core.fail(site, NPU_CALLER, kind, message.text);
  }
  window.address = int64(byte_offset + (first * bits >> 3));
  window.data += window.address;

  const OwnBytes& own = core.launch->own[pointer];
  const bool in_span = begin >= 0 && end <= own.span();
  if (use != Use::read && (!in_span || own.has_gaps())) {
    if (const auto byte = foreign_byte(own, window)) {
      core.fail(site, NPU_CALLER, kind, (crossed >= 0 ? crossing() : foreign_write(own, name, *byte)).text);
    }
  }
  if (use == Use::read) {
    const char* last = std::exchange(core.last_read[pointer % std::size(core.last_read)], window.data);
    window.to_next = last ? window.data - last : 0;
  }
  window.is_large_output = core.launch->program.pointers[pointer].only_written && own.span() >= kLargeOutputBytes;
  if (Observer* observer = core.launch->observer; observer && crossed >= 0) {
    observer->past_edge(core, site, kind, crossing().text);
  } else if (observer && !in_span) {
    const Message message("bytes %lld to %lld leave the tensor that was passed as `%s`, which spans %lld bytes", int64(begin),
                          int64(end), name, own.span());
    observer->past_edge(core, site, kind, message.text);
  }
  return window;
}

bool Core::may_write(const Window& view) {
  return view.empty() || !foreign_byte(static_cast<Fiber*>(this)->launch->own[view.owner], view);
}

void Core::check_write(int site, const Window& view, const char* element) {
  Fiber& core = *static_cast<Fiber*>(this);
  const OwnBytes& own = core.launch->own[view.owner];
  const int64 begin = view.address + (element - view.data), end = begin + view.bits / 8, byte = own.first_foreign(begin, end);
  if (byte < end) core.fail(site, NPU_CALLER, "GM_OUT_OF_BOUNDS", foreign_write(own, view.name, byte).text);
}

}  // namespace npu
