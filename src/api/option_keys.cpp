#include "api/option_keys.hpp"

#include <cmath>

namespace cuboid::api {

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

bool flag(std::string_view value) { return choice<bool>(value, {"false", "true"}); }

std::string not_empty(std::string_view value, std::string_view what) {
  if (value.empty()) fail("{}", what);
  return std::string(value);
}

}  // namespace cuboid::api
