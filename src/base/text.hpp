#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace cuboid {

// The one place where fmt's implementation is compiled, so that nothing links to libfmt.
std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// "1.5 GiB", "320 KiB".
std::string byte_size_text(double bytes);

// A JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view value);

}  // namespace cuboid
