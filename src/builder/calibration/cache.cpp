#include "builder/calibration/cache.hpp"

#include <bit>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/files.hpp"
#include "base/parse.hpp"

namespace cuboid::calibration {
namespace {

constexpr size_t kMostCacheBytes = 16 << 20;

std::optional<float> scale_of(std::string_view digits) {
  uint32_t bits = 0;
  const char* end = std::to_address(digits.end());
  // Any scale but 0 has eight digits, so fewer are those of a file that is cut short.
  if ((digits.size() != 8 && digits != "0") ||
      std::from_chars(std::to_address(digits.begin()), end, bits, 16).ptr != end)
    return std::nullopt;
  const auto scale = std::bit_cast<float>(bits);
  return scale >= 0 ? std::optional(scale) : std::nullopt;
}

}  // namespace

Scales parse_cache(std::string_view content) {
  if (content.size() > kMostCacheBytes)
    fail("it has {} bytes, and the limit is {}", content.size(), kMostCacheBytes);
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff"))
    fail("it is UTF-16; save it as UTF-8");
  if (content.starts_with("\ufeff")) content.remove_prefix(3);
  while (content.ends_with('\0')) content.remove_suffix(1);  // a C program's buffer
  if (!trimmed(content).starts_with("TRT-"))
    fail("it does not start with a line such as TRT-8600-EntropyCalibration2");
  Scales scales;
  bool has_header = false;
  for (size_t number = 1; !content.empty(); ++number) {
    const size_t length = std::min(content.find('\n'), content.size() - 1) + 1;
    const std::string_view line = trimmed(content.substr(0, length));
    content.remove_prefix(length);
    if (line.empty() || !std::exchange(has_header, true)) continue;
    const size_t colon = line.rfind(':');
    const auto scale = colon == std::string_view::npos || colon == 0
                           ? std::nullopt
                           : scale_of(trimmed(line.substr(colon + 1)));
    if (!scale) {
      fail(
          "line {} is \"{}\", but must be a tensor's name, a colon and the 8 hex digits of a "
          "positive float32, such as \"input: 3c010204\"",
          number, line.substr(0, 100));
    }
    if (!std::isnormal(*scale)) continue;
    const auto [entry, is_new] = scales.emplace(trimmed(line.substr(0, colon)), *scale);
    if (entry->second != *scale) fail("line {} gives \"{}\" a second scale", number, entry->first);
  }
  return scales;
}

std::string cache_text(const Scales& scales, RangeMethod method) {
  std::string content = text(
      "TRT-8600-{}\n", method == RangeMethod::kMax ? "MinMaxCalibration" : "EntropyCalibration2");
  for (const auto& [name, scale] : scales) {
    if (!name.empty() && name.find('\n') == std::string::npos)
      content += text("{}: {:08x}\n", name, std::bit_cast<uint32_t>(scale));
  }
  return content;
}

bool has_cache(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) && std::filesystem::file_size(path, error) != 0;
}

Scales read_cache(const std::string& path) {
  const Bytes content = map_file(path);
  try {
    return parse_cache(content.chars());
  } catch (const Error& error) {
    fail("\"{}\" is not a calibration cache that cuboid can read: {}", path, error.what());
  }
}

}  // namespace cuboid::calibration
