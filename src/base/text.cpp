#define FMT_HEADER_ONLY
#include "base/text.hpp"

#include <array>

#include "base/printable.hpp"

namespace cuboid {
namespace {

// The length of the well-formed UTF-8 sequence that opens `rest`, or 0 (Unicode, table 3-7).
size_t utf8_length(std::string_view rest) {
  const auto lead = static_cast<unsigned char>(rest[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (rest.size() < length) return 0;
  int lowest = lead == 0xe0 ? 0xa0 : (lead == 0xf0 ? 0x90 : 0x80);
  int highest = lead == 0xed ? 0x9f : (lead == 0xf4 ? 0x8f : 0xbf);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(rest[i]);
    if (next < lowest || next > highest) return 0;
    lowest = 0x80;
    highest = 0xbf;
  }
  return length;
}

// Of one well-formed sequence.
uint32_t code_point(std::string_view letter) {
  const auto lead = static_cast<unsigned char>(letter[0]);
  uint32_t code = letter.size() == 1 ? lead : lead & (0x7fU >> letter.size());
  for (const char next : letter.substr(1)) code = (code << 6) | (next & 0x3f);
  return code;
}

// C0, DEL and C1, the separators of lines and paragraphs, and Unicode's Bidi_Control.
bool is_control(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e ||
         code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) joined += separator;
    joined += parts[i];
  }
  return joined;
}

std::string byte_size_text(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return text("{:.{}f} {}", bytes, unit > 0 && bytes < 100 ? 1 : 0, kUnits[unit]);
}

std::string printable(std::string_view value) {
  std::string shown;
  while (!value.empty()) {
    const size_t length = utf8_length(value);
    const std::string_view letter = value.substr(0, length == 0 ? 1 : length);
    const uint32_t code = code_point(letter);
    if (length > 0 && !is_control(code)) {
      shown += letter;
    } else if (code == '\n') {
      shown += "\\n";
    } else {
      shown += length > 1 ? text("\\u{:04x}", code) : text("\\x{:02x}", code);
    }
    value.remove_prefix(letter.size());
  }
  return shown;
}

}  // namespace cuboid
