#pragma once

#include <string>
#include <string_view>

namespace cuboid {

// A UTF-8 file, without its byte order mark and with plain newlines. Other encodings are refused.
std::string read_typed_text(const std::string& path);

// For ASCII letters only.
std::string lower_case(std::string_view value);

}  // namespace cuboid
