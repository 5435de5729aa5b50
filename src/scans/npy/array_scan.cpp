#include "scans/npy/array_scan.hpp"

#include "base/error.hpp"
#include "base/npy.hpp"

namespace cuboid {
namespace {

Volume read_array(const ScanRequest& request) {
  const Tensor array = decode_npy(map_file(request.path));
  Extents extents = array.extents();
  if (extents.size() == 5 && extents[0] == 1) extents.erase(extents.begin());
  if (extents.size() == 3) extents.insert(extents.begin(), 1);
  if (extents.size() != 4 || array.count() == 0) {
    fail("it is {}, but must be [k, j, i] or [channels, k, j, i], with some voxels",
         to_text(array.extents()));
  }
  return {.voxels = array.reshaped(extents)};
}

void write_array(AtomicFile& file, const LabelMap& map) {
  const std::string header = npy_header(map.labels.type(), map.labels.extents());
  file.write(std::as_bytes(std::span(header)));
  file.write(map.labels.bytes().span());
}

bool is_our_labels(const Bytes& content) {
  const std::optional<Tensor> array = as_written_by_cuboid(content);
  return array && array->rank() == 3;
}

}  // namespace

const ScanFormat& npy_format() {
  static const ScanFormat format = {
      .name = "NumPy",
      .endings = {".npy"},
      .recognises = [](const std::string&, const Bytes& content) { return is_npy(content); },
      .read = read_array,
      .label_endings = {".npy"},
      .write_labels = write_array,
      .is_label_map = is_our_labels};
  return format;
}

}  // namespace cuboid
