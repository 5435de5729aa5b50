#include "scans/dicom/segmentation.hpp"

#include <ctime>
#include <random>
#include <set>

#include "base/checked.hpp"
#include "base/os/machine.hpp"
#include "base/printable.hpp"
#include "scans/dicom/dicom.hpp"

namespace cuboid::dicom {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSegmentationClass = "1.2.840.10008.5.1.4.1.1.66.4";
constexpr std::string_view kExplicitLittleEndian = "1.2.840.10008.1.2.1";
// Made from a UUID, which needs no registered root.
constexpr std::string_view kImplementation = "2.25.257224006880500080034674595035802007989";
constexpr size_t kPreambleBytes = 128;

// These are always there, though they may be empty.
constexpr auto kOfTheStudy = std::to_array<Tag>(
    {"PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyID",
     "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID",
     "PositionReferenceIndicator"});
constexpr auto kIfStated =
    std::to_array<Tag>({"SpecificCharacterSet", "IssuerOfPatientID", "LossyImageCompression"});

void copy_study(const DataSet& from, DataSet& to) {
  for (const Tag tag : kOfTheStudy) to.set(tag, from.raw(tag));
  for (const Tag tag : kIfStated) {
    if (!from.text(tag).empty()) to.set(tag, from.raw(tag));
  }
}

// A random UUID, of version 4, as one number.
std::string new_uid() {
  std::random_device source;
  std::uniform_int_distribution<uint64_t> random;
  const uint64_t high = (random(source) & ~uint64_t{0xf000}) | 0x4000;
  const uint64_t low = (random(source) >> 2) | (uint64_t{1} << 63);
  return text("2.25.{}", (__uint128_t{high} << 64) | low);
}

DataSet code(std::string_view value, std::string_view scheme, std::string_view meaning) {
  return DataSet()
      .set("CodeValue", value)
      .set("CodingSchemeDesignator", scheme)
      .set("CodeMeaning", meaning);
}

// At most 64 bytes, with no backslash, which would start a second value.
std::string as_long_string(const std::string& name) {
  constexpr size_t kMostBytes = 64;
  std::string result = printable(name);
  std::ranges::replace(result, '\\', '/');
  size_t size = std::min(result.size(), kMostBytes);
  while ((result[size] & 0xc0) == 0x80) --size;
  return result.substr(0, size);
}

// A model does not say what kind of thing a label is, so each gets the widest code.
DataSet segment(int label, const LabelNames& names) {
  const auto named = names.find(label);
  const std::string name = named == names.end() || named->second.empty()
                               ? text("label {}", label)
                               : as_long_string(named->second);
  DataSet item;
  if (std::ranges::any_of(name, [](char c) { return (c & 0x80) != 0; }))
    item.set("SpecificCharacterSet", "ISO_IR 192");
  return item.set_numbers("SegmentNumber", {static_cast<double>(label)})
      .set("SegmentLabel", name)
      .set("SegmentAlgorithmType", "AUTOMATIC")
      .set("SegmentAlgorithmName", "cuboid")
      .set_item("SegmentedPropertyCategoryCodeSequence", code("85756007", "SCT", "Tissue"))
      .set_item("SegmentedPropertyTypeCodeSequence", code("85756007", "SCT", "Tissue"));
}

DataSet reference_to(const DataSet& slice) {
  return DataSet()
      .set("ReferencedSOPClassUID", slice.raw("SOPClassUID"))
      .set("ReferencedSOPInstanceUID", slice.raw("SOPInstanceUID"));
}

// One label in one slice.
struct Plane {
  int label;
  int64_t k;

  auto operator<=>(const Plane&) const = default;
};

DataSet frame_groups(const Plane& plane, const DataSet& slice) {
  DataSet source = reference_to(slice);
  if (slice.find("ReferencedFrameNumber") != nullptr)
    source.set("ReferencedFrameNumber", slice.raw("ReferencedFrameNumber"));
  source.set("SpatialLocationsPreserved", "YES")
      .set_item("PurposeOfReferenceCodeSequence",
                code("121322", "DCM", "Source image for image processing operation"));
  const auto label = static_cast<double>(plane.label);
  return DataSet()
      .set_item("DerivationImageSequence",
                DataSet()
                    .set_item("SourceImageSequence", source)
                    .set_item("DerivationCodeSequence", code("113076", "DCM", "Segmentation")))
      .set_item(
          "FrameContentSequence",
          DataSet().set_numbers("DimensionIndexValues", {label, static_cast<double>(plane.k + 1)}))
      .set_item("PlanePositionSequence",
                DataSet().set("ImagePositionPatient", slice.raw("ImagePositionPatient")))
      .set_item("SegmentIdentificationSequence",
                DataSet().set_numbers("ReferencedSegmentNumber", {label}));
}

DataSet shared_groups(const DataSet& source, const Affine& to_ras) {
  const double step =
      std::abs(determinant(to_ras)) / column_length(to_ras, 0) / column_length(to_ras, 1);
  return DataSet()
      .set_item("PlaneOrientationSequence",
                DataSet().set("ImageOrientationPatient", source.raw("ImageOrientationPatient")))
      .set_item("PixelMeasuresSequence", DataSet()
                                             .set("PixelSpacing", source.raw("PixelSpacing"))
                                             .set_numbers("SliceThickness", {step})
                                             .set_numbers("SpacingBetweenSlices", {step}));
}

void add_dimensions(DataSet& set) {
  const std::string uid = new_uid();
  const auto index = [&](Tag tag, Tag group) {
    return DataSet()
        .set("DimensionOrganizationUID", uid)
        .set_numbers("DimensionIndexPointer", {static_cast<double>(tag.number)})
        .set_numbers("FunctionalGroupPointer", {static_cast<double>(group.number)});
  };
  set.set_item("DimensionOrganizationSequence", DataSet().set("DimensionOrganizationUID", uid))
      .set("DimensionIndexSequence",
           std::vector{index("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
                       index("ImagePositionPatient", "PlanePositionSequence")});
}

void add_identity(DataSet& set, const std::string& instance) {
  const std::tm local = os::local_time();
  const std::string date =
      text("{:04}{:02}{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday);
  const std::string time = text("{:02}{:02}{:02}", local.tm_hour, local.tm_min, local.tm_sec);
  set.set("SOPClassUID", kSegmentationClass)
      .set("SOPInstanceUID", instance)
      .set("SeriesInstanceUID", new_uid())
      .set("Modality", "SEG")
      .set("ImageType", "DERIVED\\PRIMARY")
      .set("SeriesNumber", "1000")
      .set("InstanceNumber", "1")
      .set("SeriesDescription", "cuboid labels")
      .set("SeriesDate", date)
      .set("SeriesTime", time)
      .set("ContentDate", date)
      .set("ContentTime", time)
      .set("ContentLabel", "LABELS")
      .set("ContentDescription", "")
      .set("ContentCreatorName", "")
      .set("Manufacturer", "cuboid")
      .set("ManufacturerModelName", "cuboid")
      .set("DeviceSerialNumber", "0")
      .set("SoftwareVersions", CUBOID_VERSION);
}

void add_pixel_format(DataSet& set, const Extents& kji, size_t frames) {
  if (set.find("LossyImageCompression") == nullptr) set.set("LossyImageCompression", "00");
  set.set("SegmentationType", "BINARY")
      .set("SegmentsOverlap", "NO")
      .set("PhotometricInterpretation", "MONOCHROME2")
      .set_numbers("SamplesPerPixel", {1})
      .set_numbers("NumberOfFrames", {static_cast<double>(frames)})
      .set_numbers("Rows", {static_cast<double>(kji[1])})
      .set_numbers("Columns", {static_cast<double>(kji[2])})
      .set_numbers("BitsAllocated", {1})
      .set_numbers("BitsStored", {1})
      .set_numbers("HighBit", {0})
      .set_numbers("PixelRepresentation", {0});
}

std::string file_start(const std::string& instance) {
  const std::string meta = encode(DataSet()
                                      .set("FileMetaInformationVersion", "\0\1"sv)
                                      .set("MediaStorageSOPClassUID", kSegmentationClass)
                                      .set("MediaStorageSOPInstanceUID", instance)
                                      .set("TransferSyntaxUID", kExplicitLittleEndian)
                                      .set("ImplementationClassUID", kImplementation));
  return std::string(kPreambleBytes, '\0') + "DICM" +
         encode(DataSet().set_numbers("FileMetaInformationGroupLength",
                                      {static_cast<double>(meta.size())})) +
         meta;
}

// Those that are not empty. A SEG has at least one.
template <typename T>
std::set<Plane> planes_of(const Tensor& labels) {
  const int64_t area = labels.extents()[1] * labels.extents()[2];
  std::set<Plane> planes;
  for (int64_t k = 0; k < labels.extents()[0]; ++k) {
    T previous = 0;
    for (const T label : std::span(labels.data<T>() + (k * area), area)) {
      if (label != previous && label != 0) planes.insert({label, k});
      previous = label;
    }
  }
  if (planes.empty()) planes.insert({1, 0});
  return planes;
}

// A frame's bits follow the last one's, with no padding between.
template <typename T>
void write_bits(AtomicFile& file, const Tensor& labels, const std::set<Plane>& planes) {
  const int64_t area = labels.extents()[1] * labels.extents()[2];
  const int64_t size = 2 * ceil_div(checked_multiply(area, std::ssize(planes)), 16);
  constexpr Tag kPixelData("PixelData");
  const std::string start = element_start(*attribute_of(kPixelData.number), size);
  file.write(std::as_bytes(std::span(start)));
  std::vector<uint16_t> words;
  int64_t bit = 0;
  for (const Plane& plane : planes) {
    words.resize(ceil_div(bit + area, 16));
    for (const T label : std::span(labels.data<T>() + (plane.k * area), area)) {
      if (label == plane.label) words[bit / 16] |= 1U << (bit % 16);
      ++bit;
    }
    file.write(std::as_bytes(std::span(words).first(bit / 16)));
    words.erase(words.begin(), words.begin() + (bit / 16));
    bit %= 16;
  }
  file.write(std::as_bytes(std::span(words)));
}

}  // namespace

DataSet source_of(const std::vector<Frame>& frames) {
  DataSet source;
  copy_study(frames[0].file->header, source);
  for (const Tag tag :
       std::to_array<Tag>({"SeriesInstanceUID", "ImageOrientationPatient", "PixelSpacing"}))
    source.set(tag, frames[0].holder(tag).raw(tag));
  std::vector<DataSet> slices;
  for (const Frame& frame : frames) {
    DataSet& slice = slices.emplace_back();
    for (const Tag tag :
         std::to_array<Tag>({"SOPClassUID", "SOPInstanceUID", "ImagePositionPatient"}))
      slice.set(tag, frame.holder(tag).raw(tag));
    if (frame.frames_in_file > 1)
      slice.set_numbers("ReferencedFrameNumber", {static_cast<double>(frame.index + 1)});
  }
  return source.set("SourceImageSequence", std::move(slices));
}

void check_source(const std::optional<Geometry>& geometry) {
  if (!geometry || geometry->format != &dicom_format())
    fail(
        "DICOM SEG refers to the slices of a DICOM scan, and this scan is none; write .nii.gz in "
        "its place");
  const DataSet source = decode(geometry->header.chars());
  for (const Tag tag :
       std::to_array<Tag>({"StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"})) {
    if (source.text(tag).empty())
      fail("the scan has no {}, which DICOM SEG refers to; write .nii.gz in its place",
           tag.keyword);
  }
}

void write_segmentation(AtomicFile& file, const LabelMap& map) {
  const Geometry& geometry = map.geometry.value();
  const DataSet source = decode(geometry.header.chars());
  const std::vector<DataSet>& slices = source.items("SourceImageSequence");
  const bool is_wide = map.labels.type() == DType::kU16;
  const std::set<Plane> planes =
      is_wide ? planes_of<uint16_t>(map.labels) : planes_of<uint8_t>(map.labels);

  // Segments are numbered from 1 without gaps, so those that are absent are described too.
  std::vector<DataSet> segments;
  for (int label = 1; label <= planes.rbegin()->label; ++label)
    segments.push_back(segment(label, map.names));
  std::vector<DataSet> frames;
  for (const Plane& plane : planes) frames.push_back(frame_groups(plane, slices.at(plane.k)));
  std::vector<DataSet> instances;
  std::set<std::string_view> seen;
  for (const DataSet& slice : slices) {
    if (seen.insert(slice.raw("SOPInstanceUID")).second) instances.push_back(reference_to(slice));
  }

  const std::string instance = new_uid();
  DataSet set;
  copy_study(source, set);
  add_identity(set, instance);
  add_dimensions(set);
  add_pixel_format(set, map.labels.extents(), planes.size());
  set.set_item("ReferencedSeriesSequence",
               DataSet()
                   .set("SeriesInstanceUID", source.raw("SeriesInstanceUID"))
                   .set("ReferencedInstanceSequence", std::move(instances)))
      .set("SegmentSequence", std::move(segments))
      .set_item("SharedFunctionalGroupsSequence", shared_groups(source, geometry.to_ras))
      .set("PerFrameFunctionalGroupsSequence", std::move(frames));
  const std::string header = file_start(instance) + encode(set);
  file.write(std::as_bytes(std::span(header)));
  is_wide ? write_bits<uint16_t>(file, map.labels, planes)
          : write_bits<uint8_t>(file, map.labels, planes);
}

bool is_our_segmentation(const Bytes& content) {
  constexpr size_t kStartBytes = 512;
  return content.chars().substr(0, kStartBytes).find(kImplementation) != std::string_view::npos;
}

}  // namespace cuboid::dicom
