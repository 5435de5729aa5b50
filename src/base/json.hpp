#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace cuboid {

// A report keeps the order of its keys. Code that makes or reads one includes <nlohmann/json.hpp>.
using Json = nlohmann::ordered_json;

// One line, which is safe to print. Bytes that are not UTF-8 become U+FFFD, and numbers that are
// not finite become null.
std::string json_text(const Json& value);

struct JsonRules {
  size_t deepest_nesting = 64;
  // Python writes NaN, Infinity and -Infinity. Without this, NaN is null and the others are errors.
  bool keeps_non_finite = false;
};

// Also takes what people type: comments, no-break spaces and a comma before a closing bracket.
// Refuses a repeated key. The caller's message names the file.
Json parse_json(std::string_view content, const JsonRules& rules = {});

}  // namespace cuboid
