#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace cuboid {

// A JSON value, held as its text. For writing reports; it does not parse.
class Json {
 public:
  using Members = std::vector<std::pair<std::string_view, Json>>;

  Json() = default;  // null
  // NOLINTBEGIN(google-explicit-constructor)
  Json(std::string_view value) : text_(json_string(value)) {}
  Json(const std::string& value) : text_(json_string(value)) {}
  Json(const char* value) : text_(json_string(value)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);  // null unless finite
  // NOLINTEND(google-explicit-constructor)

  static Json object(const Members& members);
  static Json array(const std::vector<Json>& items);
  template <typename Range>
  static Json array_of(const Range& items) {
    return array({items.begin(), items.end()});
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace cuboid
