#include "scans/nifti/nifti.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/checked.hpp"
#include "base/convert.hpp"
#include "base/files.hpp"
#include "base/os/paths.hpp"
#include "recipes/typed_text.hpp"
#include "scans/gzip.hpp"
#include "scans/nifti/forms.hpp"
#include "scans/nifti/label_table.hpp"

// nifti_clib is not used: it prints its own errors, which a library must leave to its caller.
namespace cuboid {
namespace {

struct Field {
  size_t offset;
  DType type;
};

// The header's fields, from nifti1.h and nifti2.h.
struct Layout {
  int version;
  size_t size;
  size_t magic_offset;
  size_t description_offset;
  std::string_view single_magic;
  std::string_view pair_magic;
  Field dim, intent, datatype, bitpix, pixdim, data_offset, scaling, units, form_codes, qform,
      sform;
};

using enum DType;
using namespace std::string_view_literals;

constexpr Layout kNifti1 = {.version = 1,
                            .size = 348,
                            .magic_offset = 344,
                            .description_offset = 148,
                            .single_magic = "n+1\0"sv,
                            .pair_magic = "ni1\0"sv,
                            .dim = {40, kI16},
                            .intent = {68, kI16},
                            .datatype = {70, kI16},
                            .bitpix = {72, kI16},
                            .pixdim = {76, kF32},
                            .data_offset = {108, kF32},
                            .scaling = {112, kF32},
                            .units = {123, kU8},
                            .form_codes = {252, kI16},
                            .qform = {256, kF32},
                            .sform = {280, kF32}};
constexpr Layout kNifti2 = {.version = 2,
                            .size = 540,
                            .magic_offset = 4,
                            .description_offset = 240,
                            .single_magic = "n+2\0\r\n\032\n"sv,
                            .pair_magic = "ni2\0"sv,
                            .dim = {16, kI64},
                            .intent = {504, kI32},
                            .datatype = {12, kI16},
                            .bitpix = {14, kI16},
                            .pixdim = {104, kF64},
                            .data_offset = {168, kI64},
                            .scaling = {176, kF64},
                            .units = {500, kI32},
                            .form_codes = {344, kI32},
                            .qform = {352, kF64},
                            .sform = {400, kF64}};

constexpr Field kHeaderSize = {0, kI32};
constexpr size_t kExtensionFlagBytes = 4;
constexpr int kIntentLabel = 1002;
constexpr std::string_view kScoresMark = "cuboid scores\0"sv;
constexpr int kSpaceUnitsMask = 7;

constexpr std::array<std::pair<int, DType>, 10> kDatatypes = {{{2, kU8},
                                                               {4, kI16},
                                                               {8, kI32},
                                                               {16, kF32},
                                                               {64, kF64},
                                                               {256, kI8},
                                                               {512, kU16},
                                                               {768, kU32},
                                                               {1024, kI64},
                                                               {1280, kU64}}};

struct Header {
  Bytes bytes;
  const Layout* layout = nullptr;
  bool big_endian = false;

  Tensor tensor(DType type, const Extents& extents, const Bytes& stored) const {
    const Tensor values(type, extents, stored);
    return big_endian ? with_bytes_swapped(values) : values;
  }
  template <size_t Count>
  std::array<double, Count> numbers(Field field) const {
    const Tensor values =
        tensor(field.type, {Count}, bytes.slice(field.offset, Count * size_bytes(field.type)));
    std::array<double, Count> result{};
    for (size_t i = 0; i < Count; ++i) result[i] = values.real(i);
    return result;
  }
  double number(Field field) const { return numbers<1>(field)[0]; }
  bool has_magic(std::string_view magic) const {
    return bytes.chars().substr(layout->magic_offset).starts_with(magic.substr(0, 4));
  }
  bool is_single_file() const { return has_magic(layout->single_magic); }
  bool is_analyze() const { return !is_single_file() && !has_magic(layout->pair_magic); }
};

std::optional<Header> header_in(const Bytes& bytes) {
  for (const Layout* layout : {&kNifti1, &kNifti2}) {
    for (const bool big_endian : {false, true}) {
      Header header{bytes, layout, big_endian};
      if (bytes.size() >= 4 && header.number(kHeaderSize) == static_cast<double>(layout->size))
        return header;
    }
  }
  return std::nullopt;
}

Header find_header(const Bytes& bytes) {
  if (bytes.empty()) fail("it is empty");
  const std::optional<Header> header = header_in(bytes);
  if (!header) fail("it is not a NIfTI file: it does not start with a header size of 348 or 540");
  if (bytes.size() < header->layout->size) fail("it is truncated inside its header; copy it again");
  return *header;
}

// The file of a pair that `path` does not name, if it is there; the endings may be in any case.
std::string other_half(const std::string& path) {
  const std::string lower = lower_case(path);
  const std::string name = lower.ends_with(".gz") ? lower.substr(0, lower.size() - 3) : lower;
  if (!name.ends_with(".hdr") && !name.ends_with(".img")) return "";
  const std::string stem = path.substr(0, name.size() - 4);
  for (const char* ending : name.ends_with(".hdr") ? std::array{".img", ".IMG", ".Img"}
                                                   : std::array{".hdr", ".HDR", ".Hdr"}) {
    for (const char* packed : {"", ".gz", ".GZ"}) {
      std::string candidate = stem + ending + packed;
      if (os::exists(candidate)) return candidate;
    }
  }
  return "";
}

// Empty if `path` does not end in `own`.
std::string sibling(const std::string& path, const std::string& own) {
  const std::string lower = lower_case(path);
  if (!lower.ends_with(own) && !lower.ends_with(own + ".gz")) return "";
  if (std::string other = other_half(path); !other.empty()) return other;
  fail(ErrorKind::kIo, "it is one half of a pair, and \"{}{}\" is missing",
       path.substr(0, lower.rfind(own)), own == ".hdr" ? ".img" : ".hdr");
}

DType voxel_type(const Header& header) {
  const auto code = static_cast<int>(header.number(header.layout->datatype));
  for (const auto& [known, type] : kDatatypes) {
    if (code == known) return type;
  }
  const bool is_colour = code == 128 || code == 2304;
  const bool is_complex = code == 32 || code == 1792 || code == 2048;
  fail(ErrorKind::kUnsupported,
       "its voxels are {} (datatype {}); save it with one real number per voxel",
       is_colour ? "RGB colours" : (is_complex ? "complex numbers" : "of an unknown type"), code);
}

Extents voxel_extents(const Header& header) {
  constexpr double kLargestExtent = 0x1p40;
  const auto dim = header.numbers<8>(header.layout->dim);
  if (dim[0] < 1 || dim[0] > 7) fail("its header gives {} axes, where 1 to 7 are allowed", dim[0]);
  Extents extents(7, 1);
  for (int axis = 0; axis < static_cast<int>(dim[0]); ++axis) {
    if (dim[axis + 1] < 1 || dim[axis + 1] > kLargestExtent) {
      fail("its header gives axis {} the extent {}", axis + 1, dim[axis + 1]);
    }
    extents[axis] = static_cast<int64_t>(dim[axis + 1]);
  }
  const auto further = std::span(extents).subspan(3);
  if (std::ranges::count(further, 1) < std::ssize(further) - 1) {
    extents.resize(static_cast<size_t>(dim[0]));
    fail(ErrorKind::kUnsupported,
         "it is {}, with several axes beyond the three of space; extract one volume",
         to_text(extents));
  }
  return {element_count(further), extents[2], extents[1], extents[0]};
}

Tensor stored_voxels(const Header& header, const Bytes& file) {
  constexpr double kLatestStart = 0x1p53;
  const DType type = voxel_type(header);
  const Extents extents = voxel_extents(header);
  const double declared = header.number(header.layout->data_offset);
  if (!(declared >= 0 && declared <= kLatestStart)) {
    fail("it is damaged: its voxels start at byte {}", declared);
  }
  // Some writers leave the offset of a single file at 0.
  const size_t least = header.is_single_file() ? header.layout->size + kExtensionFlagBytes : 0;
  const size_t start = std::max(static_cast<size_t>(declared), least);
  const auto size = static_cast<size_t>(checked_multiply(element_count(extents), size_bytes(type)));
  const Bytes data = body_of_maybe_gzipped(file, start + size);
  if (declared > static_cast<double>(data.size())) {
    fail("it is truncated or damaged: its voxels start at byte {} of {}", declared, data.size());
  }
  if (start + size > data.size()) {
    fail("it is truncated: its {} {} voxels need {} bytes, but there are {}; copy it again",
         element_count(extents), name_of(type), size, data.size() - std::min(start, data.size()));
  }
  return header.tensor(type, extents, data.slice(start, size));
}

NiftiForms forms_in(const Header& header) {
  const Layout& layout = *header.layout;
  NiftiForms forms{.version = layout.version, .pixdim = header.numbers<4>(layout.pixdim)};
  if (header.is_analyze()) {
    forms.pixdim[0] = 1;
    return forms;  // the other fields mean something else there
  }
  const auto [qform_code, sform_code] = header.numbers<2>(layout.form_codes);
  forms.units = static_cast<int>(header.number(layout.units)) & kSpaceUnitsMask;
  forms.qform_code = static_cast<int>(qform_code);
  forms.sform_code = static_cast<int>(sform_code);
  forms.qform = header.numbers<6>(layout.qform);
  forms.sform = header.numbers<12>(layout.sform);
  return forms;
}

Space space_in(const Bytes& header, Reader reader, const std::string& orient) {
  return space_of(forms_in(find_header(header)), reader, orient);
}

// The formats that labels could be converted to are mostly read by ITK.
Geometry geometry_of(const Header& header) {
  const Space space = space_of(forms_in(header), Reader::kSimpleItk, "");
  return {space.affine, space.is_stated, 1, &nifti_format(),
          Bytes::copy_of(header.bytes.data(), header.layout->size)};
}

bool is_nifti(const std::string& path, const Bytes& content) {
  return !other_half(path).empty() || header_in(head_of_maybe_gzipped(content, 4));
}

std::vector<std::string> other_files(const std::string& path) {
  const std::string other = other_half(path);
  return other.empty() ? std::vector<std::string>() : std::vector{other};
}

bool is_nifti_of_labels(const Bytes& file) {
  const Header header = find_header(head_of_maybe_gzipped(file, kNifti2.size));
  return header.is_single_file() && header.number(header.layout->intent) == kIntentLabel;
}

Volume read_nifti(const ScanRequest& request) {
  const std::string& path = request.path;
  const std::string header_path = sibling(path, ".img");
  Bytes data = map_file(header_path.empty() ? path : header_path);
  const Header header = find_header(head_of_maybe_gzipped(data, kNifti2.size));
  if (!header.is_single_file()) {
    body_of_maybe_gzipped(data, kNifti2.size);  // for the checksum
    const std::string data_path = header_path.empty() ? sibling(path, ".hdr") : path;
    if (data_path.empty()) {
      fail("its header is that of a .hdr and .img pair, or its magic is damaged; give the .hdr");
    }
    data = map_file(data_path);
  }
  if (header.is_analyze()) {
    request.reporter.warn(
        text("\"{}\" is Analyze 7.5: only its voxel size is kept, not an origin", path));
  }
  Volume volume{.voxels = stored_voxels(header, data), .geometry = geometry_of(header)};
  const auto dim = header.numbers<5>(header.layout->dim);
  volume.channels_are_times = dim[0] >= 4 && dim[4] > 1;
  const auto [slope, intercept] = header.numbers<2>(header.layout->scaling);
  if (std::isfinite(slope) && slope != 0) {
    volume.slope = slope;
    volume.intercept = std::isfinite(intercept) ? intercept : 0;
  }
  return volume;
}

void write_nifti(AtomicFile& file, const LabelMap& map) {
  const std::string header = nifti_header(map.labels.type(), map.labels.extents(), map.geometry,
                                          map.stores_names ? label_table_extension(map.names) : "");
  const auto write_to = [&](auto& target) {
    target.write(std::as_bytes(std::span(header)));
    target.write(map.labels.bytes().span());
  };
  if (!map.ending.ends_with(".gz")) return write_to(file);
  GzipWriter packed(file, map.threads);
  write_to(packed);
  packed.finish();
}

}  // namespace

const ScanFormat& nifti_format() {
  static const ScanFormat format = {.name = "NIfTI",
                                    .endings = {".nii.gz", ".nii", ".hdr.gz", ".hdr"},
                                    .recognises = is_nifti,
                                    .read = read_nifti,
                                    .other_files = other_files,
                                    .space = space_in,
                                    .label_endings = {".nii.gz", ".nii"},
                                    .write_labels = write_nifti,
                                    .is_label_map = is_nifti_of_labels};
  return format;
}

bool is_nifti_of_scores(const Bytes& file) {
  const Header header = find_header(head_of_maybe_gzipped(file, kNifti2.size));
  return header.bytes.chars().substr(header.layout->description_offset).starts_with(kScoresMark);
}

std::string nifti_header(DType type, const Extents& extents,
                         const std::optional<Geometry>& geometry, std::string_view extension) {
  NiftiForms forms;
  if (geometry) {
    const bool is_own = geometry->format == &nifti_format();
    forms = is_own ? forms_in(find_header(geometry->header)) : forms_of(*geometry);
  }
  const bool needs_wide_extents = std::ranges::max(extents) > INT16_MAX;
  const Layout& layout = forms.version == 2 || needs_wide_extents ? kNifti2 : kNifti1;
  std::string bytes(layout.size + kExtensionFlagBytes, '\0');
  bytes[layout.size] = extension.empty() ? 0 : 1;
  bytes += extension;
  const auto put_all = [&](Field field, std::span<const double> values) {
    const Tensor packed = Tensor::of_reals(field.type, {std::ssize(values)}, values);
    std::ranges::copy(packed.bytes().chars(), bytes.data() + field.offset);
  };
  const auto put = [&](Field field, auto... values) {
    put_all(field, std::array{static_cast<double>(values)...});
  };
  const auto* datatype =
      std::ranges::find(kDatatypes, type, [](auto entry) { return entry.second; });
  expect(datatype != kDatatypes.end(), "a written volume has one of NIfTI's types");
  const auto kji = std::span(extents).last(3);
  const bool has_channels = extents.size() == 4;
  const auto& pixdim = forms.pixdim;

  put(kHeaderSize, layout.size);
  std::memcpy(&bytes[layout.magic_offset], layout.single_magic.data(), layout.single_magic.size());
  put(layout.dim, extents.size(), kji[2], kji[1], kji[0], has_channels ? extents[0] : 1, 1, 1, 1);
  put(layout.intent, has_channels ? 0 : kIntentLabel);
  if (has_channels) std::ranges::copy(kScoresMark, &bytes[layout.description_offset]);
  put(layout.datatype, datatype->first);
  put(layout.bitpix, 8 * size_bytes(type));
  put(layout.pixdim, pixdim[0], pixdim[1], pixdim[2], pixdim[3], 1, 1, 1, 1);
  put(layout.data_offset, bytes.size());
  put(layout.scaling, 1, 0);
  put(layout.units, forms.units);
  put(layout.form_codes, forms.qform_code, forms.sform_code);
  put_all(layout.qform, forms.qform);
  put_all(layout.sform, forms.sform);
  return bytes;
}

}  // namespace cuboid
