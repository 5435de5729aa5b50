#include "scans/score_file.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/npy.hpp"
#include "scans/gzip.hpp"
#include "scans/nifti/nifti.hpp"

namespace cuboid {

ScoreFile::ScoreFile(const std::string& path, const std::string& key, Extents extents,
                     const std::optional<Geometry>& geometry, int threads)
    : extents_(std::move(extents)),
      header_(path.ends_with(".npy") || path.ends_with(".npz")
                  ? npy_header(DType::kF32, extents_)
                  : nifti_header(DType::kF32, extents_, geometry)),
      is_packed_(path.ends_with(".gz")),
      threads_(threads),
      file_(path) {
  if (!path.ends_with(".npz")) return;
  entry_ = {key + ".npy",
            std::ssize(header_) + checked_multiply(element_count(extents_), sizeof(float))};
  header_.insert(0, entry_->start());
}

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

void ScoreFile::read_back(int64_t begin, int64_t end,
                          const std::function<void(std::span<const std::byte>)>& take) {
  constexpr int64_t kPieceBytes = 16 << 20;
  std::vector<std::byte> piece;
  for (int64_t offset = begin; offset < end; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, end - offset));
    plain().read_at(offset, piece);
    take(piece);
  }
}

AtomicFile& ScoreFile::finish() {
  const int64_t total =
      std::ssize(header_) + checked_multiply(element_count(extents_), sizeof(float));
  const auto put = [&](int64_t offset, const std::string& bytes) {
    plain().write_at(offset, std::as_bytes(std::span(bytes)));
  };
  put(0, header_);
  plain().resize(total);
  if (entry_) {
    uint32_t& checksum = entry_->checksum;
    read_back(total - entry_->size, total,
              [&](auto piece) { checksum = checksum_after(checksum, piece); });
    put(0, entry_->start());
    put(total, entry_->end());
  }
  if (!is_packed_) return file_;
  GzipWriter packed(file_, threads_);
  read_back(0, total, [&](auto piece) { packed.write(piece); });
  packed.finish();
  unpacked_.reset();
  return file_;
}

bool has_scores_ending(const std::string& path) {
  return std::ranges::any_of(std::array{".nii.gz", ".nii", ".npy", ".npz"},
                             [&](const char* ending) { return path.ends_with(ending); });
}

bool is_file_of_scores(const Bytes& content) {
  for (const char* name : {"logits.npy", "probabilities.npy"}) {
    const ZipEntry entry = {name};
    if (entry.opens(content.chars())) return true;
  }
  if (!is_npy(content)) return is_nifti_of_scores(content);
  const std::optional<Tensor> array = as_written_by_cuboid(content);
  return array && array->rank() == 4;
}

}  // namespace cuboid
