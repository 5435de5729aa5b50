#include "scans/nrrd/nrrd.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "recipes/typed_text.hpp"
#include "scans/text_header.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kMagic = "NRRD000";
constexpr std::string_view kLabelsStart = "NRRD0004\ncuboid:=labels\n";

// Each type's spellings, between bars.
constexpr std::array<std::pair<DType, std::string_view>, 10> kTypes = {{
    {DType::kI8, "|signed char|int8|int8_t|"},
    {DType::kU8, "|uchar|unsigned char|uint8|uint8_t|"},
    {DType::kI16, "|short|short int|signed short|signed short int|int16|int16_t|"},
    {DType::kU16, "|ushort|unsigned short|unsigned short int|uint16|uint16_t|"},
    {DType::kI32, "|int|signed int|int32|int32_t|"},
    {DType::kU32, "|uint|unsigned int|uint32|uint32_t|"},
    {DType::kI64,
     "|longlong|long long|long long int|signed long long|signed long long int|int64|int64_t|"},
    {DType::kU64, "|ulonglong|unsigned long long|unsigned long long int|uint64|uint64_t|"},
    {DType::kF32, "|float|"},
    {DType::kF64, "|double|"},
}};

bool is_among(std::string_view word, std::string_view spellings) {
  return spellings.find(text("|{}|", word)) != std::string_view::npos;
}

TextHeader parse_header(const Bytes& file) {
  if (!file.chars().starts_with(kMagic)) fail("it is not NRRD: it does not start with {}", kMagic);
  TextHeader header(file);
  header.next_line();
  for (auto line = header.next_line(); line && !line->empty(); line = header.next_line()) {
    const size_t colon = line->find(':');
    // Other programs' own keys, which may name a patient, are never kept or quoted.
    if (line->starts_with('#') || line->find(":=") < line->find(": ")) continue;
    if (colon == std::string_view::npos) fail("its header is damaged: a line of it is no field");
    std::string name = lower_case(trimmed(line->substr(0, colon)));
    if (is_among(name, "|datafile|lineskip|byteskip|")) name.insert(4, " ");
    header.add(name, line->substr(colon + 1));
    if (name == "data file" && header.at(name).starts_with("LIST")) break;
  }
  return header;
}

// For each axis, whether "space directions" gives it one.
std::vector<bool> directed_axes(const TextHeader& header, size_t rank) {
  std::vector<bool> directed;
  const std::string& field = header.at("space directions");
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '(' || field.compare(i, 4, "none") == 0) directed.push_back(field[i] == '(');
  }
  if (directed.size() != rank) header.fail_field("space directions", "one entry for each axis");
  return directed;
}

std::string kind_of(const TextHeader& header, size_t axis) {
  const std::string kinds = header.word("kinds");
  const std::vector<std::string_view> words = words_of(kinds);
  return axis < words.size() ? std::string(words[axis]) : "none";
}

std::optional<size_t> channel_axis(const TextHeader& header, size_t rank) {
  const std::vector<bool> directed =
      header.has("space directions") ? directed_axes(header, rank) : std::vector(rank, true);
  std::vector<size_t> others;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!directed[axis] || !is_among(kind_of(header, axis), "|domain|space|none|???|"))
      others.push_back(axis);
  }
  if (others.size() > 1)
    fail(ErrorKind::kUnsupported, "it has several axes beyond those of space; extract one volume");
  if (!others.empty()) return others[0];
  if (rank < 4) return std::nullopt;
  // ITK writes a time series as four axes of space.
  if (header.has("space directions")) return 3;
  fail("it has four axes, and no \"kinds\" to say which is not one of space; add that field");
}

StoredVoxels stored_voxels(const TextHeader& header) {
  const auto* type = std::ranges::find_if(
      kTypes, [&](auto entry) { return is_among(lower_case(header.at("type")), entry.second); });
  if (type == kTypes.end()) header.fail_field("type", "an integer type, float or double");
  const auto rank = static_cast<size_t>(header.integer("dimension", 2, 4));
  StoredVoxels stored{.type = type->first,
                      .extents = header.extents("sizes", rank),
                      .channel_axis = channel_axis(header, rank)};
  const std::string encoding = lower_case(header.at("encoding"));
  stored.is_text = is_among(encoding, "|ascii|text|txt|");
  if (is_among(encoding, "|gzip|gz|")) stored.packing = Packing::kGzip;
  if (encoding != "raw" && !stored.is_text && !stored.packing)
    header.fail_field("encoding", "raw, gzip or ascii");
  if (!stored.is_text && size_bytes(stored.type) > 1) {
    if (!is_among(header.word("endian"), "|little|big|"))
      header.fail_field("endian", "little or big");
    stored.is_big_endian = header.word("endian") == "big";
  }
  if (header.has("byte skip")) stored.skipped_bytes = header.integer("byte skip", -1, INT32_MAX);
  return stored;
}

double millimetres_per_unit(const TextHeader& header, const std::string& field) {
  constexpr std::array<std::pair<double, std::string_view>, 5> kUnits = {{
      {1, "|mm|millimeter|millimeters|millimetre|millimetres|"},
      {10, "|cm|"},
      {1e3, "|m|meter|meters|metre|metres|"},
      {1e-3, "|um|µm|μm|micron|microns|micrometer|micrometers|"},
      {1e-6, "|nm|nanometer|nanometers|"},
  }};
  const std::string units = header.word(field);
  std::optional<double> found;
  for (const std::string_view word : words_of(units, " \t\"")) {
    if (is_among(word, "|s|ms|sec|pixel|pixels|???|")) continue;
    const auto* unit =
        std::ranges::find_if(kUnits, [&](auto u) { return is_among(word, u.second); });
    if (unit == kUnits.end() || found.value_or(unit->first) != unit->first)
      header.fail_field(field, "one unit of length for all axes");
    found = unit->first;
  }
  return found.value_or(1);
}

// Without directions, a header has at most its spacings.
std::optional<Geometry> spaced_geometry(const TextHeader& header, const StoredVoxels& stored) {
  if (!header.has("spacings")) return std::nullopt;
  std::vector<double> spacings = header.numbers("spacings", stored.extents.size());
  if (stored.channel_axis)
    spacings.erase(spacings.begin() + static_cast<int>(*stored.channel_axis));
  if (std::ranges::any_of(spacings, [](double x) { return std::isnan(x); })) return std::nullopt;
  Geometry geometry{.is_stated = false,
                    .millimetres_per_unit = millimetres_per_unit(header, "units")};
  spacings.resize(3, 1);
  for (size_t i = 0; i < 3; ++i)
    geometry.to_ras[5 * i] *= spacings[i] * geometry.millimetres_per_unit;
  return geometry;
}

std::string vectors_text(const Affine& m) {
  return text("space directions: ({},{},{}) ({},{},{}) ({},{},{})\nspace origin: ({},{},{})\n",
              m[0], m[4], m[8], m[1], m[5], m[9], m[2], m[6], m[10], m[3], m[7], m[11]);
}

std::optional<Geometry> geometry_of(const TextHeader& header, const StoredVoxels& stored) {
  if (!header.has("space directions")) return spaced_geometry(header, stored);
  std::string space = header.word("space");
  const bool has_time = space.ends_with("-time") || is_among(space, "|rast|last|lpst|");
  if (has_time) space.resize(space.size() - (space.ends_with("-time") ? 5 : 1));
  const bool is_ras = is_among(space, "|right-anterior-superior|ras|");
  const bool is_las = is_among(space, "|left-anterior-superior|las|");
  const bool is_stated = is_ras || is_las || is_among(space, "|left-posterior-superior|lps|");
  const size_t length =
      space.empty() ? header.integer("space dimension", 2, 4) : (has_time ? 4 : 3);

  const std::vector<bool> directed = directed_axes(header, stored.extents.size());
  const std::vector<double> vectors =
      header.numbers("space directions", length * std::ranges::count(directed, true));
  const std::vector<double> origin = header.has("space origin")
                                         ? header.numbers("space origin", length)
                                         : std::vector<double>(length);
  Affine rows = {};
  const auto set_column = [&](size_t column, const double* values) {
    for (size_t row = 0; row < std::min<size_t>(length, 3); ++row)
      rows[(4 * row) + column] = values[row];
  };
  size_t columns = 0;
  for (size_t axis = 0, next = 0; axis < directed.size(); next += directed[axis++] ? length : 0) {
    if (axis != stored.channel_axis) set_column(columns++, &vectors[next]);
  }
  set_column(3, origin.data());
  if (columns < 3) rows = with_unit_normal(rows);

  std::string own = is_stated ? text("space: {}\n", space) : "space dimension: 3\n";
  own += vectors_text(rows);
  const double unit = millimetres_per_unit(header, "space units");
  if (unit != 1 && length == 3) own += text("space units: {}\n", header.at("space units"));
  const std::array<double, 3> signs = {is_ras ? 1.0 : -1, is_ras || is_las ? 1.0 : -1, 1};
  for (size_t entry = 0; entry < rows.size(); ++entry) rows[entry] *= unit * signs[entry / 4];
  return Geometry{rows, is_stated, unit, &nrrd_format(), Bytes::copy_of(own.data(), own.size())};
}

std::vector<std::string> data_files(const std::string& path) {
  const TextHeader header = parse_header(map_file(path));
  if (!header.has("data file")) return {};
  return {detached_file(path, header.at("data file"))};
}

Volume read_nrrd(const ScanRequest& request) {
  const TextHeader header = parse_header(map_file(request.path));
  const StoredVoxels stored = stored_voxels(header);
  TextHeader data(header.has("data file")
                      ? map_file(detached_file(request.path, header.at("data file")))
                      : header.rest());
  int64_t lines = header.has("line skip") ? header.integer("line skip", 0, INT32_MAX) : 0;
  while (lines > 0 && data.next_line()) --lines;
  Volume volume{.voxels = stored.read(data.rest()), .geometry = geometry_of(header, stored)};
  volume.channels_are_times =
      volume.voxels.extents()[0] > 1 &&
      is_among(kind_of(header, stored.channel_axis.value_or(0)), "|time|domain|space|");
  return volume;
}

std::string space_fields(const std::optional<Geometry>& geometry) {
  if (!geometry) return "";
  if (geometry->format == &nrrd_format()) return std::string(geometry->header.chars());
  return (geometry->is_stated ? "space: left-posterior-superior\n" : "space dimension: 3\n") +
         vectors_text(with_xy_negated(checked_affine(*geometry)));
}

void write_nrrd(AtomicFile& file, const LabelMap& map) {
  const Extents& kji = map.labels.extents();
  const std::string header = text(
      "{}type: {}\ndimension: 3\nsizes: {} {} {}\n{}kinds: domain domain domain\nendian: little\n"
      "encoding: gzip\n\n",
      kLabelsStart, name_of(map.labels.type()), kji[2], kji[1], kji[0], space_fields(map.geometry));
  file.write(std::as_bytes(std::span(header)));
  GzipWriter packed(file, map.threads);
  packed.write(map.labels.bytes().span());
  packed.finish();
}

}  // namespace

const ScanFormat& nrrd_format() {
  static const ScanFormat format = {
      .name = "NRRD",
      .endings = {".nrrd", ".nhdr"},
      .recognises = [](const std::string&,
                       const Bytes& content) { return content.chars().starts_with(kMagic); },
      .read = read_nrrd,
      .other_files = data_files,
      .label_endings = {".nrrd"},
      .write_labels = write_nrrd,
      .is_label_map =
          [](const Bytes& content) { return content.chars().starts_with(kLabelsStart); }};
  return format;
}

}  // namespace cuboid
