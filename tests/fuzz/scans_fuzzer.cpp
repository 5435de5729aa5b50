#include <cstring>

#include "base/text.hpp"
#include "fuzz/harness.hpp"
#include "scans/nifti/nifti.hpp"
#include "scans/scan.hpp"
#include "scans/space.hpp"

namespace cuboid::fuzz {
namespace {

template <typename T>
void overwrite(std::string& input, T value, Random& random) {
  constexpr size_t kHeaderBytes = 540;
  const size_t places = std::min(input.size(), kHeaderBytes) / sizeof value;
  if (places > 0) std::memcpy(&input[random() % places * sizeof value], &value, sizeof value);
}

// A label map is written with its scan's geometry, which a format may refuse.
void check_labels_can_be_read(const ScanFiles& scan, const ScanFormat& format) {
  constexpr int64_t kMostVoxels = 1 << 16;
  const auto [depth, height, width] = scan.kji();
  if (depth * height * width > kMostVoxels) return;
  const LabelMap map = {Tensor(DType::kU8, {depth, height, width}), scan.geometry()};
  const std::string path = scratch_file(text("labels{}", format.label_endings.back()), "");
  const auto write = [&] {
    AtomicFile file(path);
    write_labels(file, path, map);
    file.commit();
  };
  if (is_refused(write)) return;
  if (!format.is_label_map(map_file(path))) report_fault("its label map is not marked");
  // A DICOM SEG is no scan.
  if (!format.endings.empty() && is_refused([&] { read_scan({path}); }))
    report_fault("its label map cannot be read");
}

}  // namespace

void read(const Bytes& input) {
  // The input is also the file of voxels, if its header says that there is one.
  scratch_file("scan.img", input.chars());
  const std::string header = scratch_file("scan.hdr", input.chars());
  const std::string any = scratch_file("scan", input.chars());
  const bool is_nifti = &format_of_scan(any) == &nifti_format();
  const ScanFiles scan = read_scan({is_nifti ? header : any}, {}, 1);
  const Tensor& voxels = scan.volumes[0].voxels;
  voxels.real(voxels.count() - 1);
  const size_t choice = std::hash<std::string_view>()(input.chars()) % scan_formats().size();
  check_labels_can_be_read(scan, *scan_formats()[choice]);
  if (!scan.geometry()) return;
  for (const Reader reader :
       {Reader::kMonai, Reader::kSimpleItk, Reader::kNibabel, Reader::kSform}) {
    is_refused(
        [&] { reorientation(space_of(*scan.geometry(), reader, "RAS").orientation(), "RAS"); });
  }
}

bool mutate(std::string& input, Random& random) {
  switch (random() % 6) {
    case 0:
      overwrite(input, static_cast<int16_t>(telling_integer(1, random)), random);
      return true;
    case 1:
      overwrite(input, telling_integer(1, random), random);
      return true;
    case 2:
      overwrite(input, static_cast<float>(telling_real(random)), random);
      return true;
    case 3:
      overwrite(input, telling_real(random), random);
      return true;
    default:
      return false;
  }
}

}  // namespace cuboid::fuzz
