#include "base/parse.hpp"

#include <cmath>

#include "base/files.hpp"

namespace cuboid {
namespace {

constexpr size_t kLargestTypedFile = size_t{64} << 20;

void append_utf8(std::string& result, uint32_t point) {
  if (point < 0x80) {
    result += static_cast<char>(point);
    return;
  }
  const int more = point < 0x800 ? 1 : (point < 0x10000 ? 2 : 3);
  result += static_cast<char>((0xff80 >> more) | (point >> (6 * more)));
  for (int i = more - 1; i >= 0; --i)
    result += static_cast<char>(0x80 | ((point >> (6 * i)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    return uint32_t{static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)])} << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string result;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t point = unit(at);
    if (point >> 10 == 0x36 && at + 3 < bytes.size()) {  // the first of a surrogate pair
      at += 2;
      point = 0x10000 + ((point & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(result, point);
  }
  return result;
}

}  // namespace

std::string_view trimmed(std::string_view value) {
  for (size_t before = 0; before != value.size();) {
    before = value.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00a0"}) {
      if (value.starts_with(space)) value.remove_prefix(space.size());
      if (value.ends_with(space)) value.remove_suffix(space.size());
    }
  }
  return value;
}

std::vector<std::string_view> split(std::string_view whole, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= whole.size(); start += parts.back().size() + 1) {
    parts.push_back(whole.substr(start, whole.find(separator, start) - start));
  }
  return parts;
}

int integer_between(std::string_view value, int lowest, int highest) {
  const auto parsed = number<int>(value);
  if (!parsed || *parsed < lowest || *parsed > highest) {
    fail("a whole number from {} to {}", lowest, highest);
  }
  return *parsed;
}

double finite_number(std::string_view value) {
  const double parsed = number<double>(value).value_or(NAN);
  if (!std::isfinite(parsed)) fail("a number");
  return parsed;
}

std::vector<double> finite_numbers(std::string_view value, std::string_view form) {
  std::string list(value);
  std::ranges::replace_if(list, [](char c) { return c == 'x' || c == ':'; }, ',');
  std::vector<double> numbers;
  for (const std::string_view part : split(list, ',')) {
    numbers.push_back(number<double>(trimmed(part)).value_or(NAN));
    if (!std::isfinite(numbers.back())) fail("{}", form);
  }
  return numbers;
}

std::vector<int64_t> positive_integers(std::string_view value, std::string_view form) {
  constexpr double kLargest = 1 << 20;
  std::vector<int64_t> integers;
  for (const double each : finite_numbers(value, form)) {
    if (each < 1 || each > kLargest || each != std::floor(each)) fail("{}", form);
    integers.push_back(static_cast<int64_t>(each));
  }
  return integers;
}

int64_t byte_count(std::string_view value) {
  for (const std::string_view unit : {"iB", "B", "b"}) {
    if (value.ends_with(unit)) value.remove_suffix(unit.size());
  }
  const size_t prefix = std::string_view("KkMmGgTt").find(value.empty() ? ' ' : value.back());
  const bool has_prefix = prefix != std::string_view::npos;
  if (has_prefix) value.remove_suffix(1);
  const double bytes = std::ldexp(number<double>(trimmed(value)).value_or(0),
                                  has_prefix ? static_cast<int>(10 * ((prefix / 2) + 1)) : 0);
  if (!(bytes >= 1 && bytes <= 0x1p60)) fail("a size, such as 512M or 2G");
  return static_cast<int64_t>(bytes);
}

bool flag(std::string_view value) { return choice<bool>(value, {"false", "true"}); }

std::string not_empty(std::string_view value, std::string_view what) {
  if (value.empty()) fail("{}", what);
  return std::string(value);
}

std::string read_typed_text(const std::string& path) {
  const Bytes bytes = map_file(path);
  if (bytes.size() > kLargestTypedFile) {
    fail("\"{}\" has {}, which is too much for a text file; check the path", path,
         byte_size_text(static_cast<double>(bytes.size())));
  }
  const std::string_view stored = bytes.chars();
  std::string content = stored.starts_with("\xff\xfe") || stored.starts_with("\xfe\xff")
                            ? from_utf16(stored, stored[0] == '\xfe')
                            : std::string(stored);
  std::string result;
  for (size_t i = content.starts_with("\ufeff") ? 3 : 0; i < content.size(); ++i) {
    if (content[i] == '\0') fail("\"{}\" is not a text file; check the path", path);
    if (content[i] != '\r') {
      result += content[i];
    } else if (content[i + 1] != '\n') {
      result += '\n';
    }
  }
  return result;
}

}  // namespace cuboid
