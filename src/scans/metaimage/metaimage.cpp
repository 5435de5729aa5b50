#include "scans/metaimage/metaimage.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "scans/text_header.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kLabelsStart = "ObjectType = Image\nComment = cuboid labels\n";

// MetaIO's long has 32 bits on every system.
constexpr std::array<std::pair<std::string_view, DType>, 12> kTypes = {{
    {"met_char", DType::kI8},
    {"met_uchar", DType::kU8},
    {"met_short", DType::kI16},
    {"met_ushort", DType::kU16},
    {"met_int", DType::kI32},
    {"met_uint", DType::kU32},
    {"met_long", DType::kI32},
    {"met_ulong", DType::kU32},
    {"met_long_long", DType::kI64},
    {"met_ulong_long", DType::kU64},
    {"met_float", DType::kF32},
    {"met_double", DType::kF64},
}};

constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kSynonyms = {{
    {"Position", "Offset"},
    {"Origin", "Offset"},
    {"Rotation", "TransformMatrix"},
    {"Orientation", "TransformMatrix"},
    {"ElementByteOrderMSB", "BinaryDataByteOrderMSB"},
}};

bool is_metaimage(const std::string& /*path*/, const Bytes& content) {
  return std::ranges::any_of(std::array{"ObjectType", "NDims"},
                             [&](const char* key) { return content.chars().starts_with(key); });
}

TextHeader parse_header(const Bytes& file) {
  TextHeader header(file);
  while (!header.has("ElementDataFile")) {
    const std::optional<std::string_view> line = header.next_line();
    if (!line) fail("it is not MetaImage, or is truncated: it has no line \"ElementDataFile =\"");
    const size_t equals = line->find('=');
    if (equals == std::string_view::npos) continue;
    std::string_view name = trimmed(line->substr(0, equals));
    for (const auto& [other, usual] : kSynonyms) name = name == other ? usual : name;
    if (name != "Comment") header.add(std::string(name), line->substr(equals + 1));
  }
  return header;
}

bool is_true(const TextHeader& header, const std::string& name, bool otherwise) {
  if (!header.has(name)) return otherwise;
  const std::string value = header.word(name);
  if (value != "true" && value != "false" && value != "1" && value != "0")
    header.fail_field(name, "True or False");
  return value == "true" || value == "1";
}

bool is_local(const TextHeader& header) { return header.word("ElementDataFile") == "local"; }

StoredVoxels stored_voxels(const TextHeader& header, size_t rank) {
  const auto* type =
      std::ranges::find(kTypes, header.word("ElementType"), [](auto entry) { return entry.first; });
  if (type == kTypes.end()) header.fail_field("ElementType", "an integer or a floating type");
  StoredVoxels stored{.type = type->second,
                      .extents = header.extents("DimSize", rank),
                      .is_big_endian = is_true(header, "BinaryDataByteOrderMSB", false),
                      .is_text = !is_true(header, "BinaryData", true)};
  if (is_true(header, "CompressedData", false) && !stored.is_text) stored.packing = Packing::kZlib;
  if (rank == 4) stored.channel_axis = 3;
  const int64_t channels = header.has("ElementNumberOfChannels")
                               ? header.integer("ElementNumberOfChannels", 1, INT32_MAX)
                               : 1;
  if (channels == 1) return stored;
  if (rank == 4)
    fail(ErrorKind::kUnsupported, "it has both channels and a fourth axis; extract one volume");
  stored.extents.insert(stored.extents.begin(), channels);
  stored.channel_axis = 0;
  return stored;
}

// ITK goes by the matrix alone, and writes AnatomicalOrientation from it.
std::optional<Geometry> geometry_of(const TextHeader& header, size_t rank) {
  const char* spacing_name = header.has("ElementSpacing") ? "ElementSpacing" : "ElementSize";
  if (!header.has(spacing_name)) return std::nullopt;
  const std::vector<double> spacing = header.numbers(spacing_name, rank);
  const std::vector<double> offset =
      header.has("Offset") ? header.numbers("Offset", rank) : std::vector<double>(rank);
  const bool has_matrix = header.has("TransformMatrix");
  std::vector<double> directions(rank * rank);
  for (size_t axis = 0; axis < rank; ++axis) directions[axis * (rank + 1)] = 1;
  if (has_matrix) directions = header.numbers("TransformMatrix", rank * rank);
  Affine rows = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, rank == 2 ? 1.0 : 0.0, 0};
  for (size_t row = 0; row < std::min<size_t>(rank, 3); ++row) {
    for (size_t axis = 0; axis < std::min<size_t>(rank, 3); ++axis)
      rows[(4 * row) + axis] = directions[(axis * rank) + row] * spacing[axis];
    rows[(4 * row) + 3] = offset[row];
  }
  return Geometry{.to_ras = with_xy_negated(rows),
                  .is_stated = has_matrix || header.word("AnatomicalOrientation") == "rai"};
}

std::vector<std::string> data_files(const std::string& path) {
  const TextHeader header = parse_header(map_file(path));
  if (is_local(header)) return {};
  return {detached_file(path, header.at("ElementDataFile"))};
}

Volume read_metaimage(const ScanRequest& request) {
  const Bytes file = map_file(request.path);
  const TextHeader header = parse_header(file);
  if (header.has("ObjectType") && header.word("ObjectType") != "image")
    header.fail_field("ObjectType", "Image");
  const auto rank = static_cast<size_t>(header.integer("NDims", 2, 4));
  StoredVoxels stored = stored_voxels(header, rank);
  Bytes data =
      is_local(header) ? file : map_file(detached_file(request.path, header.at("ElementDataFile")));
  // It counts bytes of the file, not of what that unpacks to.
  const int64_t skipped =
      header.has("HeaderSize") ? header.integer("HeaderSize", -1, std::ssize(data)) : 0;
  if (skipped > 0) data = data.slice(skipped, data.size() - skipped);
  if (skipped <= 0 && is_local(header)) data = header.rest();
  if (skipped < 0) stored.skipped_bytes = -1;
  return {.voxels = stored.read(data),
          .channels_are_times = rank == 4 && stored.extents[3] > 1,
          .geometry = geometry_of(header, rank)};
}

std::string space_fields(const std::optional<Geometry>& geometry) {
  if (!geometry) return "";
  const Affine rows = with_xy_negated(checked_affine(*geometry));
  std::string matrix = "TransformMatrix =";
  std::string spacing = "ElementSpacing =";
  for (int axis = 0; axis < 3; ++axis) {
    const double length = column_length(rows, axis);
    for (int row = 0; row < 3; ++row) matrix += text(" {}", rows[(4 * row) + axis] / length);
    spacing += text(" {}", length);
  }
  return text("{}\nOffset = {} {} {}\n{}\n", matrix, rows[3], rows[7], rows[11], spacing);
}

void write_metaimage(AtomicFile& file, const LabelMap& map) {
  const Extents& kji = map.labels.extents();
  const std::vector<std::byte> packed = zlib_packed(map.labels.bytes().span());
  const std::string header = text(
      "{}NDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\nCompressedData = True\n"
      "CompressedDataSize = {}\n{}DimSize = {} {} {}\nElementType = {}\nElementDataFile = LOCAL\n",
      kLabelsStart, packed.size(), space_fields(map.geometry), kji[2], kji[1], kji[0],
      map.labels.type() == DType::kU8 ? "MET_UCHAR" : "MET_USHORT");
  file.write(std::as_bytes(std::span(header)));
  file.write(packed);
}

}  // namespace

const ScanFormat& metaimage_format() {
  static const ScanFormat format = {.name = "MetaImage",
                                    .endings = {".mha", ".mhd"},
                                    .recognises = is_metaimage,
                                    .read = read_metaimage,
                                    .other_files = data_files,
                                    .label_endings = {".mha"},
                                    .write_labels = write_metaimage,
                                    .is_label_map = [](const Bytes& content) {
                                      return content.chars().starts_with(kLabelsStart);
                                    }};
  return format;
}

}  // namespace cuboid
