#include "base/parse.hpp"

#include <cmath>

namespace cuboid {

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

}  // namespace cuboid
