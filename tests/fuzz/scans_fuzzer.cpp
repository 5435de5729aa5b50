#include <cstring>

#include "fuzz/harness.hpp"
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

// A label map is written with its scan's geometry.
void check_labels_can_be_read(const Geometry& geometry) {
  const std::string path = scratch_file("labels.nii", "");
  AtomicFile file(path);
  write_labels(file, path, {Tensor(DType::kU8, {1, 1, 1}), geometry});
  file.commit();
  if (is_refused([&] { read_scan({path}); })) report_fault("its label map cannot be read");
}

}  // namespace

void read(const Bytes& input) {
  // The input is both halves of a pair, if its header says that it is one.
  scratch_file("scan.img", input.chars());
  const ScanFiles scan = read_scan({scratch_file("scan.hdr", input.chars())});
  const Tensor& voxels = scan.volumes[0].voxels;
  voxels.real(voxels.count() - 1);
  if (!scan.geometry()) return;
  check_labels_can_be_read(*scan.geometry());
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
