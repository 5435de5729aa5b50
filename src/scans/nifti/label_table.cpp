#include "scans/nifti/label_table.hpp"

#include <array>
#include <cstring>

#include "base/checked.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"
#include "scans/label_colours.hpp"

namespace cuboid {
namespace {

constexpr int32_t kCaretCode = 30;
constexpr int64_t kAlignmentBytes = 16;

std::string as_xml(const std::string& name) {
  std::string escaped;
  for (const char c : printable(name))
    escaped += c == '&' || c == '<' || c == '>' ? text("&#{};", int{c}) : std::string(1, c);
  return escaped;
}

}  // namespace

std::string label_table_extension(const LabelNames& names) {
  std::array<int32_t, 2> size_and_code = {0, kCaretCode};
  std::string bytes(sizeof size_and_code, '\0');
  bytes += R"(<?xml version="1.0" encoding="UTF-8"?>)";
  bytes += R"(<CaretExtension><VolumeInformation Index="0"><LabelTable>)";
  for (const auto& [label, name] : names) {
    if (label == 0) continue;
    const auto [red, green, blue] = colour_of(label);
    bytes +=
        text(R"(<Label Key="{}" Red="{:.3f}" Green="{:.3f}" Blue="{:.3f}" Alpha="1">{}</Label>)",
             label, red, green, blue, as_xml(name));
  }
  bytes += "</LabelTable><VolumeType>Label</VolumeType></VolumeInformation></CaretExtension>";
  bytes.resize(round_up(std::ssize(bytes), kAlignmentBytes), ' ');
  size_and_code[0] = static_cast<int32_t>(bytes.size());
  std::memcpy(bytes.data(), size_and_code.data(), sizeof size_and_code);
  return bytes;
}

}  // namespace cuboid
