#include "scans/formats.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "recipes/typed_text.hpp"
#include "scans/dicom/dicom.hpp"
#include "scans/metaimage/metaimage.hpp"
#include "scans/mgh/mgh.hpp"
#include "scans/nifti/nifti.hpp"
#include "scans/npy/array_scan.hpp"
#include "scans/nrrd/nrrd.hpp"

namespace cuboid {
namespace {

Ending ending_among(std::vector<std::string_view> ScanFormat::* endings, std::string_view name) {
  for (const ScanFormat* format : scan_formats()) {
    for (const std::string_view ending : format->*endings) {
      if (name.ends_with(ending)) return {format, ending};
    }
  }
  return {};
}

std::string alternatives(std::vector<std::string> items) {
  const std::string last = items.back();
  items.pop_back();
  return join(items, ", ") + " or " + last;
}

}  // namespace

std::span<const ScanFormat* const> scan_formats() {
  static const std::array formats = {
      &npy_format(),       &nifti_format(), &nrrd_format(),
      &metaimage_format(), &dicom_format(), &mgh_format(),
  };
  return formats;
}

const ScanFormat& format_of_scan(const std::string& path) {
  if (is_folder(path)) return dicom_format();
  const Bytes content = map_file(path);
  if (content.empty()) fail("it is empty");
  std::vector<std::string> names;
  for (const ScanFormat* format : scan_formats()) {
    if (format->recognises(path, content)) return *format;
    names.emplace_back(format->name);
  }
  // Its reader says what is wrong with it.
  if (const ScanFormat* named = scan_ending(path).format) return *named;
  fail("it is not a {} file", alternatives(names));
}

Ending scan_ending(const std::string& path) {
  return ending_among(&ScanFormat::endings, lower_case(path));
}

Ending label_ending(const std::string& path) {
  return ending_among(&ScanFormat::label_endings, path);
}

std::string label_endings_text() {
  std::vector<std::string> endings;
  for (const ScanFormat* format : scan_formats())
    endings.insert(endings.end(), format->label_endings.begin(), format->label_endings.end());
  return alternatives(endings);
}

void write_labels(AtomicFile& file, const std::string& path, LabelMap map) {
  const auto [format, ending] = label_ending(path);
  expect(format != nullptr, "a label map's name was checked when it was claimed");
  map.ending = ending;
  if (format->check_scan != nullptr) format->check_scan(map.geometry);
  format->write_labels(file, map);
}

}  // namespace cuboid
