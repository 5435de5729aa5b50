#include "jobs/volume/volume_file.hpp"

#include "base/checked.hpp"
#include "jobs/arrays/npy.hpp"
#include "jobs/volume/gzip.hpp"
#include "jobs/volume/nifti.hpp"

namespace cuboid {
namespace {

std::string header_for(const std::string& path, DType type, const Extents& extents,
                       const std::optional<Geometry>& geometry) {
  return path.ends_with(".npy") ? npy_header(type, extents)
                                : nifti_header(type, extents, geometry.value_or(Geometry{}));
}

}  // namespace

void check_volume_name(const std::string& path) {
  if (!path.ends_with(".nii") && !path.ends_with(".nii.gz") && !path.ends_with(".npy")) {
    fail("the name \"{}\" must end in .nii.gz, .nii or .npy, which says what to write", path);
  }
}

void write_volume(const std::string& path, const Tensor& values,
                  const std::optional<Geometry>& geometry, int threads) {
  const std::string header = header_for(path, values.type(), values.extents(), geometry);
  const auto write_to = [&](auto&& file) {
    file.write(std::as_bytes(std::span(header)));
    file.write(values.bytes().span());
    file.commit();
  };
  if (path.ends_with(".gz")) return write_to(GzipFile(path, threads));
  write_to(AtomicFile(path));
}

VolumeFile::VolumeFile(std::string path, Extents extents, const std::optional<Geometry>& geometry)
    : path_(std::move(path)), extents_(std::move(extents)), file_(path_) {
  const std::string header = header_for(path_, DType::kF32, extents_, geometry);
  header_bytes_ = std::ssize(header);
  file_.write(std::as_bytes(std::span(header)));
  file_.resize(header_bytes_ + checked_multiply(element_count(extents_), sizeof(float)));
}

void VolumeFile::write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji) {
  const Extents& size = box.extents();
  const Extents strides = row_major_strides(extents_);
  int64_t piece = size[3];  // the longest that lies in one place in the file
  for (int axis = 2; axis >= 1 && piece == strides[axis]; --axis) piece *= size[axis];
  for (int64_t first = 0; first < box.count(); first += piece) {
    int64_t offset = 0;
    int64_t rest = first;
    for (int axis = 3; axis >= 0; --axis) {
      offset += ((rest % size[axis]) + (axis > 0 ? start_kji[axis - 1] : 0)) * strides[axis];
      rest /= size[axis];
    }
    file_.write_at(header_bytes_ + (offset * int64_t{sizeof(float)}),
                   box.bytes().span().subspan(first * sizeof(float), piece * sizeof(float)));
  }
}

void VolumeFile::commit(int threads) {
  if (!path_.ends_with(".gz")) return file_.commit();
  constexpr int64_t kPieceBytes = 16 << 20;
  GzipFile packed(path_, threads);
  const int64_t total = header_bytes_ + (element_count(extents_) * int64_t{sizeof(float)});
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < total; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, total - offset));
    file_.read_at(offset, piece);
    packed.write(piece);
  }
  packed.commit();
}

}  // namespace cuboid
