#include "scans/mgh/mgh.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/convert.hpp"
#include "scans/gzip.hpp"

namespace cuboid {
namespace {

using namespace std::string_view_literals;

// All is big-endian. The header opens with seven integers: the version, the extents i, j and k, the
// frames, the type, and one for statistics.
constexpr std::string_view kVersion = "\0\0\0\1"sv;
constexpr size_t kPlacedFlagOffset = 28;
constexpr size_t kPlaceOffset = 30;  // 3 spacings, each axis's direction, and the centre
constexpr int64_t kPlaceFloats = 15;
constexpr size_t kUnusedOffset = 90;
constexpr size_t kHeaderBytes = 284;
constexpr size_t kFooterBytes = 20;
constexpr std::string_view kLabelsMark = "cuboid labels";

constexpr std::array<std::pair<int, DType>, 5> kTypes = {
    {{0, DType::kU8}, {1, DType::kI32}, {3, DType::kF32}, {4, DType::kI16}, {10, DType::kU16}}};

Tensor numbers_at(const Bytes& bytes, size_t offset, DType type, const Extents& extents) {
  const Bytes stored = bytes.slice(offset, element_count(extents) * size_bytes(type));
  return with_bytes_swapped(Tensor(type, extents, stored));
}

// From the first voxel to the centre, which FreeSurfer puts at half of each extent.
double half_way(const Affine& rows, size_t row, std::span<const int64_t> kji) {
  double sum = 0;
  for (size_t axis = 0; axis < 3; ++axis)
    sum += rows[(4 * row) + axis] * static_cast<double>(kji[2 - axis]) / 2;
  return sum;
}

std::optional<Geometry> geometry_of(const Bytes& header, std::span<const int64_t> kji) {
  if (numbers_at(header, kPlacedFlagOffset, DType::kI16, {1}).integer(0) <= 0) return std::nullopt;
  const Tensor place = numbers_at(header, kPlaceOffset, DType::kF32, {kPlaceFloats});
  Affine directions = {};
  for (int entry = 0; entry < 9; ++entry)
    directions[(4 * (entry % 3)) + (entry / 3)] = place.real(3 + entry);
  Affine rows = {};
  for (int row = 0; row < 3; ++row) {
    for (int axis = 0; axis < 3; ++axis) {
      rows[(4 * row) + axis] =
          directions[(4 * row) + axis] / column_length(directions, axis) * place.real(axis);
    }
    rows[(4 * row) + 3] = place.real(12 + row) - half_way(rows, row, kji);
  }
  return Geometry{.to_ras = rows,
                  .format = &mgh_format(),
                  .header = Bytes::copy_of(header.data() + kPlaceOffset, 4 * kPlaceFloats)};
}

bool is_mgh(const std::string& /*path*/, const Bytes& content) {
  return head_of_maybe_gzipped(content, kVersion.size()).chars() == kVersion;
}

Volume read_mgh(const ScanRequest& request) {
  const Bytes file = map_file(request.path);
  if (!is_mgh(request.path, file)) fail("it is not MGH: it does not start with the version 1");
  const Bytes header = head_of_maybe_gzipped(file, kHeaderBytes);
  if (header.size() < kHeaderBytes) fail("it is truncated inside its header; copy it again");
  const Tensor fields = numbers_at(header, 0, DType::kI32, {7});
  const Extents extents = {fields.integer(4), fields.integer(3), fields.integer(2),
                           fields.integer(1)};
  if (std::ranges::min(extents) < 1) fail("its header gives the extents {}", to_text(extents));
  const auto* type = std::ranges::find(kTypes, fields.integer(5), [](auto t) { return t.first; });
  if (type == kTypes.end()) {
    fail(ErrorKind::kUnsupported,
         "its voxels have the type {}; save it with mri_convert -odt float", fields.integer(5));
  }
  const int64_t size = checked_multiply(element_count(extents), size_bytes(type->second));
  const Bytes body = body_of_maybe_gzipped(file, checked_add(kHeaderBytes, size));
  if (body.size() < kHeaderBytes + size) {
    fail("it is truncated: its voxels need {} bytes, but there are {}; copy it again", size,
         body.size() - kHeaderBytes);
  }
  return {.voxels = numbers_at(body, kHeaderBytes, type->second, extents),
          .channels_are_times = extents[0] > 1,
          .geometry = geometry_of(header, std::span(extents).last(3))};
}

Bytes place_of(const Geometry& geometry, const Extents& kji) {
  if (geometry.format == &mgh_format()) return geometry.header;
  const Affine rows = checked_affine(geometry);
  std::array<double, kPlaceFloats> place = {};
  for (int axis = 0; axis < 3; ++axis) {
    place[axis] = column_length(rows, axis);
    for (int row = 0; row < 3; ++row)
      place[3 + (3 * axis) + row] = rows[(4 * row) + axis] / place[axis];
    place[12 + axis] = rows[(4 * axis) + 3] + half_way(rows, axis, kji);
  }
  return with_bytes_swapped(Tensor::of_reals(DType::kF32, {kPlaceFloats}, place)).bytes();
}

void write_mgh(AtomicFile& file, const LabelMap& map) {
  const Extents& kji = map.labels.extents();
  // Most of FreeSurfer's releases have no uint16.
  const bool is_wide = map.labels.type() != DType::kU8;
  const Tensor voxels =
      is_wide ? with_bytes_swapped(converted(map.labels, DType::kI32)) : map.labels;
  const std::array<int64_t, 7> fields = {1, kji[2], kji[1], kji[0], 1, is_wide ? 1 : 0, 0};
  std::string header(
      with_bytes_swapped(Tensor::of_integers(DType::kI32, {7}, fields)).bytes().chars());
  if (map.geometry) header.append("\0\1"sv).append(place_of(*map.geometry, kji).chars());
  header.resize(kUnusedOffset);
  header.append(kLabelsMark).resize(kHeaderBytes);
  const auto write_to = [&](auto& target) {
    target.write(std::as_bytes(std::span(header)));
    target.write(voxels.bytes().span());
    target.write(std::array<std::byte, kFooterBytes>{});
  };
  if (map.ending == ".mgh") return write_to(file);
  GzipWriter packed(file, map.threads);
  write_to(packed);
  packed.finish();
}

bool has_labels_mark(const Bytes& content) {
  const Bytes head = head_of_maybe_gzipped(content, kUnusedOffset + kLabelsMark.size());
  return head.chars().starts_with(kVersion) && head.chars().ends_with(kLabelsMark);
}

}  // namespace

const ScanFormat& mgh_format() {
  static const ScanFormat format = {.name = "MGZ",
                                    .endings = {".mgz", ".mgh"},
                                    .recognises = is_mgh,
                                    .read = read_mgh,
                                    .label_endings = {".mgz", ".mgh"},
                                    .write_labels = write_mgh,
                                    .is_label_map = has_labels_mark};
  return format;
}

}  // namespace cuboid
