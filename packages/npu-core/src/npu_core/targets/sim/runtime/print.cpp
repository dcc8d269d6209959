// Turns a kernel's formats and windows into text.
#include <cstdio>
#include <cstring>

#include "output.h"
#include "staging.h"

namespace npu {
namespace {

// A dump goes out in one piece unless it is longer than this.
constexpr size_t kDumpPieceBytes = 1 << 22;

template <class Value>
void append_value(std::string& text, const char* specifier, Value value) {
  char digits[1100];  // The verifier keeps width and precision below 1000, and a float has 39 whole digits at most.
  text.append(digits, std::snprintf(digits, sizeof digits, specifier, value));
}

// The sign of a NaN depends on the host.
double printable(float value) { return value != value ? kNaN : value; }

std::string expand(const Formatted& message) {
  std::string text;
  const Printed* value = message.values;
  for (const char *at = message.format, *end = at + message.size; at < end; ++at) {
    if (*at != '%' || *++at == '%') {
      text += *at;
      continue;
    }
    const std::string options(at, std::strspn(at, "-+ #.0123456789"));
    at += options.size();
    if (*at == 'f') append_value(text, ("%" + options + "f").c_str(), printable(value->real));
    else if (*at == 'p') append_value(text, ("%#" + options + "llx").c_str(), value->integer);
    else append_value(text, ("%" + options + "ll" + *at).c_str(), value->integer);
    ++value;
  }
  return text;
}

// Four decimals, unless they would hide a small number or bloat a large one.
void append_real(std::string& text, float value) {
  const float size = __builtin_fabsf(value);
  append_value(text, size != 0 && (size < 1e-3f || size >= 1e7f) ? "%8.4e" : "%8.4f", printable(value));
}

void append_element(std::string& text, const Window& window, Type type, int64 row, int64 col) {
  const char* at = window.at(row, col);
  const auto whole = [&text](int64 value) { append_value(text, "%8lld", value); };
  switch (type) {
    case Type::mask: return whole(window.bit(row, col));
    case Type::boolean:
    case Type::u8: return whole(peek<uint8>(at));
    case Type::i8: return whole(peek<int8>(at));
    case Type::i16: return whole(peek<int16>(at));
    case Type::u16: return whole(peek<uint16>(at));
    case Type::i32: return whole(peek<int32>(at));
    case Type::u32: return whole(peek<uint32>(at));
    case Type::i64: return whole(peek<int64>(at));
    case Type::u64: return append_value(text, "%8llu", peek<uint64>(at));
    case Type::f16: return append_real(text, first<f16>(splat_stored<f16>(at)));
    case Type::bf16: return append_real(text, first<bf16>(splat_stored<bf16>(at)));
    case Type::f32: return append_real(text, peek<float>(at));
    case Type::i4: return whole(int64(decode(type)[window.code(row, col)]));
    default: return append_real(text, decode(type)[window.code(row, col)]);
  }
}

}  // namespace

void print(Core& core, const Formatted& message) { write_output(core, expand(message)); }

void dump(Core& core, const Window& src, Type type, const Formatted& heading) {
  std::string text = expand(heading);
  for (int64 row = 0; row < src.rows && !src.empty(); ++row) {
    for (int64 col = 0; col < src.cols; ++col) {
      append_element(text, src, type, row, col);
      text += col + 1 < src.cols ? ' ' : '\n';
    }
    if (text.size() > kDumpPieceBytes) write_output(core, text), text.clear();
  }
  write_output(core, text);
}

}  // namespace npu
