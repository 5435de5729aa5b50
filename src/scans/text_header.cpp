#include "scans/text_header.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "base/checked.hpp"
#include "base/convert.hpp"
#include "base/parse.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

constexpr size_t kLongestHeaderBytes = 16 << 20;
constexpr size_t kMostQuotedBytes = 80;

Tensor numbers_in(std::string_view content, DType type, int64_t count) {
  constexpr std::string_view kSeparators = " \t\r\n,";
  if (count > std::ssize(content)) fail("it is truncated: it cannot hold {} numbers", count);
  Tensor values(type == DType::kF32 ? type : DType::kF64, {count});
  size_t end = 0;
  for (int64_t i = 0; i < count; ++i) {
    const size_t start = content.find_first_not_of(kSeparators, end);
    if (start == std::string_view::npos)
      fail("it is truncated: it has {} of its {} numbers; copy it again", i, count);
    end = content.find_first_of(kSeparators, start);
    const std::optional<double> value = real_in(content.substr(start, end - start));
    if (!value) fail("it is damaged: its voxel {} is not a number", i);
    values.set_real(i, *value);
  }
  return values;
}

// From [outer, channels, inner] to [channels, outer, inner].
Tensor with_channels_first(const Tensor& values, int64_t channels, int64_t inner) {
  const int64_t outer = values.count() / channels / inner;
  if (channels == 1 || outer == 1) return values;
  Tensor result(values.type(), values.extents());
  const int64_t size = inner * size_bytes(values.type());
  for (int64_t run = 0; run < outer * channels; ++run) {
    std::memcpy(
        result.mutable_data<std::byte>() + (((run % channels * outer) + (run / channels)) * size),
        values.bytes().data() + (run * size), size);
  }
  return result;
}

}  // namespace

std::optional<std::string_view> TextHeader::next_line() {
  if (position_ == file_.size()) return std::nullopt;
  const std::string_view head = file_.chars().substr(0, kLongestHeaderBytes);
  const size_t end = std::min(head.find('\n', position_), head.size());
  if (end == kLongestHeaderBytes) {
    fail(ErrorKind::kUnsupported, "its header is longer than the limit of {}",
         byte_size_text(kLongestHeaderBytes));
  }
  std::string_view line = head.substr(position_, end - position_);
  position_ = std::min(end + 1, file_.size());
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

void TextHeader::add(const std::string& name, std::string_view value) {
  if (fields_.emplace(name, trimmed(value)).first->second != trimmed(value))
    fail("its header gives \"{}\" two different values", name.substr(0, kMostQuotedBytes));
}

const std::string& TextHeader::at(const std::string& name) const {
  if (!has(name)) fail("its header lacks \"{}\"; it may be truncated", name);
  return fields_.at(name);
}

std::string TextHeader::word(const std::string& name) const {
  return has(name) ? lower_case(at(name)) : "";
}

std::vector<double> TextHeader::numbers(const std::string& name, size_t count) const {
  std::vector<double> values;
  for (const std::string_view word : words_of(at(name), " \t(,)")) {
    if (word != "none") values.push_back(real_in(word).value_or(INFINITY));
  }
  if (values.size() != count || std::ranges::any_of(values, [](double x) { return std::isinf(x); }))
    fail_field(name, text("{} numbers", count));
  return values;
}

int64_t TextHeader::integer(const std::string& name, int64_t lowest, int64_t highest) const {
  const std::optional<int64_t> value = number<int64_t>(at(name));
  if (!value || *value < lowest || *value > highest)
    fail_field(name, text("a whole number from {} to {}", lowest, highest));
  return *value;
}

Extents TextHeader::extents(const std::string& name, size_t count) const {
  Extents values;
  for (const std::string_view word : words_of(at(name)))
    values.push_back(number<int64_t>(word).value_or(0));
  if (values.size() != count || std::ranges::min(values) < 1)
    fail_field(name, text("{} whole numbers above 0", count));
  return values;
}

void TextHeader::fail_field(const std::string& name, std::string_view expected) const {
  fail("its header's \"{}\" is \"{}\", but cuboid reads {} there", name,
       at(name).substr(0, kMostQuotedBytes), expected);
}

std::vector<std::string_view> words_of(std::string_view line, std::string_view separators) {
  std::vector<std::string_view> words;
  for (size_t start = line.find_first_not_of(separators); start != std::string_view::npos;
       start = line.find_first_not_of(separators, start + words.back().size())) {
    words.push_back(line.substr(start, line.find_first_of(separators, start) - start));
  }
  return words;
}

std::optional<double> real_in(std::string_view word) {
  return number<double>(word.substr(word.starts_with('+') ? 1 : 0));
}

std::string detached_file(const std::string& header_path, const std::string& name) {
  namespace fs = std::filesystem;
  if (name.starts_with("LIST") ||
      (name.find('%') != std::string::npos && words_of(name).size() > 3)) {
    fail(ErrorKind::kUnsupported, "its voxels lie in a list of files; save it as one file");
  }
  std::error_code error;
  const fs::path folder = fs::path(header_path).parent_path();
  const fs::path target = fs::weakly_canonical(fs::absolute(folder / name, error), error);
  // A pair may be linked to from a folder of scans.
  const bool is_beside = target.parent_path() == fs::canonical(folder / ".", error) ||
                         target.parent_path() == fs::canonical(header_path, error).parent_path();
  if (target.empty() || !is_beside || target.filename().string().starts_with('.') ||
      name.find('\0') != std::string::npos) {
    fail(
        "its header names \"{}\" for its voxels, which is hidden or lies outside the header's "
        "folder; put that file beside the header, and name it there",
        name.substr(0, kMostQuotedBytes));
  }
  return folder / name;
}

Tensor StoredVoxels::read(const Bytes& data) const {
  const int64_t count = element_count(extents);
  const int64_t size = checked_multiply(count, size_bytes(type));
  if (skipped_bytes < 0 && (packing || is_text))
    fail(ErrorKind::kUnsupported, "its voxels are placed from the end, which only raw ones can be");
  const int64_t start =
      skipped_bytes < 0 ? std::max<int64_t>(std::ssize(data) - size, 0) : skipped_bytes;
  const Bytes plain = packing ? unpacked(data, checked_add(start, size), *packing) : data;
  const int64_t there = std::max<int64_t>(std::ssize(plain) - start, 0);
  const Bytes body = plain.slice(plain.size() - there, there);
  if (!is_text && there < size) {
    fail("it is truncated: its {} {} voxels need {} bytes, but there are {}; copy it again", count,
         name_of(type), size, there);
  }
  Tensor values =
      is_text ? numbers_in(body.chars(), type, count) : Tensor(type, {count}, body.slice(0, size));
  if (is_big_endian && !is_text) values = with_bytes_swapped(values);

  Extents ijk = extents;
  int64_t channels = 1;
  if (channel_axis) {
    channels = extents[*channel_axis];
    values = with_channels_first(values, channels,
                                 element_count(std::span(extents).first(*channel_axis)));
    ijk.erase(ijk.begin() + static_cast<int64_t>(*channel_axis));
  }
  expect(ijk.size() <= 3, "a reader has found the axis of channels");
  ijk.resize(3, 1);
  return values.reshaped({channels, ijk[2], ijk[1], ijk[0]});
}

}  // namespace cuboid
