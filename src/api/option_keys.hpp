#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/options.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

// The options' keys, and the readers of their values. Each fails with what it expects;
// cuboid_options_set() adds the key and the value.
namespace cuboid::api {

struct Key {
  std::string_view name;
  void (*set)(cuboid_options& all, std::string_view value);
};

std::span<const Key> build_keys();
std::span<const Key> array_keys();
std::span<const Key> volume_keys();

std::vector<std::string_view> split(std::string_view whole, char separator);
int integer_between(std::string_view value, int lowest, int highest);
double finite_number(std::string_view value);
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

}  // namespace cuboid::api
