#include "recipes/typed_text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"

namespace cuboid {
namespace {

constexpr size_t kLargestTypedFile = size_t{16} << 20;

bool is_utf8(std::string_view bytes) {
  try {
    return !nlohmann::json(bytes).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace

std::string read_typed_text(const std::string& path) {
  const Bytes bytes = map_file(path);
  if (bytes.size() > kLargestTypedFile) {
    fail("\"{}\" has {}, and the limit for a text file is {}; check the path", path,
         byte_size_text(static_cast<double>(bytes.size())), byte_size_text(kLargestTypedFile));
  }
  std::string_view stored = bytes.chars();
  if (stored.find('\0') != std::string_view::npos || !is_utf8(stored)) {
    fail("\"{}\" is not UTF-8 text; check the path, or save it as UTF-8", path);
  }
  if (stored.starts_with("\ufeff")) stored.remove_prefix(3);
  std::string result;
  for (size_t i = 0; i < stored.size(); ++i) {
    if (stored.substr(i, 2) != "\r\n") result += stored[i] == '\r' ? '\n' : stored[i];
  }
  return result;
}

std::string lower_case(std::string_view value) {
  std::string lower(value);
  std::ranges::transform(lower, lower.begin(),
                         [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return lower;
}

}  // namespace cuboid
