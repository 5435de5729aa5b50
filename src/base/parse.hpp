#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"

// Readers of values that people type. Each fails with what it expects, and the caller adds the
// setting's name and its value.
namespace cuboid {

std::string_view trimmed(std::string_view value);
std::vector<std::string_view> split(std::string_view whole, char separator);

int integer_between(std::string_view value, int lowest, int highest);
double finite_number(std::string_view value);
// Separated by x, commas or colons. Fails with `form` unless there are some, and all are finite.
std::vector<double> finite_numbers(std::string_view value, std::string_view form);
// The same, for whole numbers from 1.
std::vector<int64_t> positive_integers(std::string_view value, std::string_view form);
int64_t byte_count(std::string_view value);  // "512M", "2G", "1.5GiB"
bool flag(std::string_view value);
std::string not_empty(std::string_view value, std::string_view what);

template <typename T>
std::optional<T> number(std::string_view digits) {
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == std::to_address(digits.end()) ? std::optional(value)
                                                                      : std::nullopt;
}

// The position of `value` among `names`.
template <typename T>
T choice(std::string_view value, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, value);
  if (found == names.end()) fail("one of {}", join(names, ", "));
  return static_cast<T>(found - names.begin());
}

}  // namespace cuboid
