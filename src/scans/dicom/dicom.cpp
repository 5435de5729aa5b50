#include "scans/dicom/dicom.hpp"

#include <map>

#include "base/error.hpp"
#include "scans/dicom/placement.hpp"
#include "scans/dicom/segmentation.hpp"

namespace cuboid {
namespace dicom {
namespace {

constexpr std::string_view kBigEndian = "1.2.840.10008.1.2.2";

DType checked_type(const DataSet& header) {
  const auto refuse = [](const std::string& what, const char* advice = "convert it with dcm2niix") {
    fail(ErrorKind::kUnsupported, "{}; {}", what, advice);
  };
  const std::string colours = header.text("PhotometricInterpretation");
  if (header.number("SamplesPerPixel").value_or(1) != 1 || colours.starts_with("PALETTE"))
    refuse("it is a colour picture", "give a scan with one number for each voxel");
  if (header.text("ImageType").find("MOSAIC") != std::string::npos)
    refuse("it is a mosaic, with many slices in each picture");
  if (!header.items("ModalityLUTSequence").empty()) refuse("its values come from a table");
  if (header.number("Rows").value_or(0) < 1 || header.number("Columns").value_or(0) < 1)
    fail("it is damaged: it has no rows or no columns");
  const double bits = header.number("BitsAllocated").value_or(0);
  const double stored = header.number("BitsStored").value_or(bits);
  if (bits != 8 && bits != 16 && bits != 32) refuse(text("its pixels have {} bits", bits));
  if (stored < 1 || stored > bits || header.number("HighBit").value_or(stored - 1) != stored - 1)
    refuse("its BitsStored and HighBit do not describe the low bits of a pixel");
  // Writers disagree on whether the two halves of such a pixel change places.
  if (bits == 32 && header.text("TransferSyntaxUID") == kBigEndian)
    refuse("its pixels are big-endian, with 32 bits");
  const bool is_signed = header.number("PixelRepresentation") == 1;
  if (bits == 8) return is_signed ? DType::kI8 : DType::kU8;
  if (bits == 16) return is_signed ? DType::kI16 : DType::kU16;
  return is_signed ? DType::kI32 : DType::kU32;
}

struct Meaning {
  DType type = DType::kU8;
  double slope = 1;
  double intercept = 0;

  bool operator==(const Meaning&) const = default;
};

Meaning meaning_of(const Frame& frame) {
  Meaning meaning;
  about(*frame.file, [&] {
    meaning = {checked_type(frame.file->header),
               frame.holder("RescaleSlope").number("RescaleSlope").value_or(1),
               frame.holder("RescaleIntercept").number("RescaleIntercept").value_or(0)};
    if (meaning.slope == 0) fail("it is damaged: its RescaleSlope is 0");
  });
  return meaning;
}

std::vector<PixelSource> sources_of(const std::vector<Frame>& frames) {
  std::map<const File*, PixelSource> by_file;
  for (int64_t k = 0; k < std::ssize(frames); ++k) {
    const Frame& frame = frames[k];
    by_file.try_emplace(frame.file, PixelSource{frame.file, frame.frames_in_file})
        .first->second.places.emplace_back(frame.index, k);
  }
  std::vector<PixelSource> sources;
  for (auto& [file, source] : by_file) sources.push_back(std::move(source));
  return sources;
}

Volume volume_of(const std::vector<Frame>& frames, int threads) {
  std::vector<Meaning> meanings;
  for (const Frame& frame : frames) meanings.push_back(meaning_of(frame));
  const DataSet& header = frames[0].file->header;
  const Extents extents = {1, std::ssize(frames),
                           static_cast<int64_t>(header.number("Rows").value_or(0)),
                           static_cast<int64_t>(header.number("Columns").value_or(0))};
  const int64_t area = extents[2] * extents[3];
  const int64_t slice_bytes = area * size_bytes(meanings[0].type);
  const Bytes pixels = read_pixels(sources_of(frames), extents[1], slice_bytes, threads);
  if (std::ranges::count(meanings, meanings[0]) == extents[1])
    return {Tensor(meanings[0].type, extents, pixels), meanings[0].slope, meanings[0].intercept};
  // Each slice has a scale of its own, as in PET.
  Tensor values(DType::kF32, extents);
  for (int64_t k = 0; k < extents[1]; ++k) {
    const auto [type, slope, intercept] = meanings[k];
    const Tensor slice(type, {area}, pixels.slice(k * slice_bytes, slice_bytes));
    float* target = values.mutable_data<float>() + (k * area);
    for (int64_t i = 0; i < area; ++i)
      target[i] = static_cast<float>((slice.real(i) * slope) + intercept);
  }
  return {values};
}

void warn_of_values(const DataSet& header, const Reporter& reporter) {
  if (header.text("Modality") == "PT" && header.text("Units") != "GML")
    reporter.warn(
        "the PET series is read in its own units, and not as SUV, which most models take");
  if (header.text("PhotometricInterpretation") == "MONOCHROME1")
    reporter.warn(
        "the series is MONOCHROME1; its values are read as stored, where ITK inverts them");
}

Volume read_dicom(const ScanRequest& request) {
  const Reporter& reporter = request.reporter;
  const Listing listing = read_headers(request.path);
  Stack stack = choose_stack(listing.files, request.series, reporter);
  meaning_of(stack.frames[0]);  // a colour picture is told so, not that it has no position
  std::optional<Geometry> geometry = place(stack.frames, reporter);
  Volume volume = volume_of(stack.frames, request.threads);
  if (!listing.strays.empty()) {
    reporter.warn(text("passing over {} file(s) in \"{}\" that are not DICOM, such as \"{}\"",
                       listing.strays.size(), request.path, listing.strays[0]));
  }
  warn_of_values(stack.header(), reporter);
  if (geometry && geometry->is_stated) {
    const std::string header = encode(source_of(stack.frames));
    geometry->format = &dicom_format();
    geometry->header = Bytes::copy_of(header.data(), header.size());
    if (stack.frames.size() == 1)
      reporter.warn(text("\"{}\" is a single slice; for a series, give its folder", request.path));
    volume.order_warning = text(
        "the model gets this DICOM in ITK's order, {}; if it was trained on scans in another, name "
        "that with --orient, such as LAS for axial ones from dcm2niix",
        space_of(*geometry, Reader::kUnnamed).orientation());
  }
  volume.geometry = std::move(geometry);
  return volume;
}

}  // namespace
}  // namespace dicom

const ScanFormat& dicom_format() {
  static const ScanFormat format = {
      .name = "DICOM",
      .recognises = [](const std::string&,
                       const Bytes& content) { return dicom::has_dicom_start(content.chars()); },
      .read = dicom::read_dicom,
      .label_endings = {".dcm"},
      .check_scan = dicom::check_source,
      .write_labels = dicom::write_segmentation,
      .is_label_map = dicom::is_our_segmentation};
  return format;
}

}  // namespace cuboid
