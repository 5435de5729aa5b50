#include "jobs/volume/volume_file.hpp"

#include "base/checked.hpp"
#include "jobs/arrays/npy.hpp"
#include "jobs/volume/gzip.hpp"
#include "jobs/volume/nifti.hpp"

namespace cuboid {

VolumeFile::VolumeFile(const std::string& path, DType type, Extents extents,
                       const std::optional<Geometry>& geometry, int threads)
    : extents_(std::move(extents)),
      header_(path.ends_with(".npy") ? npy_header(type, extents_)
                                     : nifti_header(type, extents_, geometry.value_or(Geometry{}))),
      is_packed_(path.ends_with(".gz")),
      threads_(threads),
      file_(path) {}

AtomicFile& VolumeFile::finish(const Tensor& values) {
  const auto write_to = [&](auto& target) {
    target.write(std::as_bytes(std::span(header_)));
    target.write(values.bytes().span());
  };
  if (is_packed_) {
    GzipWriter packed(file_, threads_);
    write_to(packed);
    packed.finish();
  } else {
    write_to(file_);
  }
  return file_;
}

AtomicFile& VolumeFile::plain() {
  if (!is_packed_) return file_;
  return unpacked_ ? *unpacked_ : unpacked_.emplace(file_.path());
}

void VolumeFile::fill(std::span<const float> values) {
  const int64_t slice = extents_[2] * extents_[3];
  for (int64_t channel = 0; channel < extents_[0]; ++channel) {
    if (values[channel] == 0) continue;
    const std::vector<float> filled(slice, values[channel]);
    const auto bytes = std::as_bytes(std::span(filled));
    for (int64_t k = 0; k < extents_[1]; ++k)
      plain().write_at(std::ssize(header_) + (((channel * extents_[1]) + k) * std::ssize(bytes)),
                       bytes);
  }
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
    plain().write_at(std::ssize(header_) + (offset * int64_t{sizeof(float)}),
                     box.bytes().span().subspan(first * sizeof(float), piece * sizeof(float)));
  }
}

AtomicFile& VolumeFile::finish() {
  constexpr int64_t kPieceBytes = 16 << 20;
  const int64_t total =
      std::ssize(header_) + checked_multiply(element_count(extents_), sizeof(float));
  plain().write_at(0, std::as_bytes(std::span(header_)));
  plain().resize(total);
  if (!is_packed_) return file_;
  GzipWriter packed(file_, threads_);
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < total; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, total - offset));
    plain().read_at(offset, piece);
    packed.write(piece);
  }
  packed.finish();
  unpacked_.reset();
  return file_;
}

}  // namespace cuboid
