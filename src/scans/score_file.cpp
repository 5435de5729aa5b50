#include "scans/score_file.hpp"

#include "base/checked.hpp"
#include "base/npy.hpp"
#include "scans/gzip.hpp"
#include "scans/nifti/nifti.hpp"

namespace cuboid {

ScoreFile::ScoreFile(const std::string& path, Extents extents,
                     const std::optional<Geometry>& geometry, int threads)
    : extents_(std::move(extents)),
      header_(path.ends_with(".npy") ? npy_header(DType::kF32, extents_)
                                     : nifti_header(DType::kF32, extents_, geometry)),
      is_packed_(path.ends_with(".gz")),
      threads_(threads),
      file_(path) {}

AtomicFile& ScoreFile::plain() {
  if (!is_packed_) return file_;
  return unpacked_ ? *unpacked_ : unpacked_.emplace(file_.path());
}

void ScoreFile::fill(std::span<const float> values) {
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

void ScoreFile::write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji) {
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

AtomicFile& ScoreFile::finish() {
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

bool is_file_of_scores(const Bytes& content) {
  if (!is_npy(content)) return is_nifti_of_scores(content);
  const std::optional<Tensor> array = as_written_by_cuboid(content);
  return array && array->rank() == 4;
}

}  // namespace cuboid
