#include "jobs/volume/previous_labels.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cpu/parallel.hpp"

namespace cuboid {
namespace {

// nnU-Net gives the background outside the body a label of its own, which competes with 0.
constexpr int kOutside = -1;

// The labels of the eight voxels around a place, with their shares of it.
class Ballot {
 public:
  void add(int label, double share) {
    size_t i = 0;
    while (i < count_ && labels_[i] != label) ++i;
    count_ = std::max(count_, i + 1);
    labels_[i] = label;
    shares_[i] += share;
  }

  // PyTorch's resampler compares thousandths in float16, and leaves a tie to the lowest label.
  int winner(Resampler resampler, int nearest) {
    if (count_ == 1) return labels_[0];
    const bool is_torch = resampler == Resampler::kNnUnetTorch;
    for (size_t i = 0; is_torch && i < count_; ++i)
      shares_[i] = from_f16_bits(to_f16_bits(static_cast<float>(1000 * shares_[i])));
    const double most = std::ranges::max(shares_);
    int lowest = INT32_MAX;
    for (size_t i = 0; i < count_; ++i) {
      if (shares_[i] < most) continue;
      if (!is_torch && labels_[i] == nearest) return nearest;
      lowest = std::min(lowest, labels_[i]);
    }
    return lowest;
  }

 private:
  std::array<int, 8> labels_ = {};
  std::array<double, 8> shares_ = {};
  size_t count_ = 0;
};

std::string case_name(std::filesystem::path file) {
  if (file.extension() == ".gz") file.replace_extension();
  return file.stem();
}

std::string file_of_case(const std::string& folder, const std::string& output) {
  std::vector<std::string> found;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder, ignored), end; entry != end;
       entry.increment(ignored)) {
    // nnU-Net keeps a case's probabilities and their facts beside its labels.
    const std::string ending = entry->path().extension();
    if (case_name(entry->path()) == case_name(output) && ending != ".npz" && ending != ".pkl")
      found.push_back(entry->path());
  }
  if (found.size() != 1) {
    fail("\"{}\" has {} files of labels for the case {}, and must have one", folder, found.size(),
         case_name(output));
  }
  return found[0];
}

}  // namespace

template <typename Label>
void PreviousLabels::fill(const Index3& extents, const Label& label_at) {
  std::vector<int> values(element_count(extents));
  cpu::parallel_for(device_.threads(), extents[0], 1, [&](int64_t begin, int64_t end, int) {
    int* next = values.data() + (begin * extents[1] * extents[2]);
    for (int64_t z = begin; z < end; ++z) {
      for (int64_t y = 0; y < extents[1]; ++y) {
        for (int64_t x = 0; x < extents[2]; ++x) *next++ = label_at(z, y, x);
      }
    }
  });
  values_ = std::move(values);
  extents_ = extents;
}

PreviousLabels::PreviousLabels(VoxelDevice& device, const Grid& labels,
                               const std::optional<Tensor>& body)
    : device_(device) {
  const Index3 extents = labels.extents;
  const voxels::View view = labels.view;
  fill(extents, [&](int64_t z, int64_t y, int64_t x) {
    const int64_t offset = x * view.strides[3];
    const int label = labels.type() == DType::kU8 ? view.row<uint8_t>(0, z, y)[offset]
                                                  : view.row<uint16_t>(0, z, y)[offset];
    const bool is_body =
        !body || body->data<uint8_t>()[(((z * extents[1]) + y) * extents[2]) + x] != 0;
    return label == 0 && !is_body ? kOutside : label;
  });
}

std::optional<std::array<Index3, 2>> PreviousLabels::box_of(const std::vector<int>& labels) const {
  std::vector<bool> is_chosen(UINT16_MAX + 1);
  for (const int label : labels) is_chosen[label] = true;
  Index3 first = extents_;
  Index3 last = {-1, -1, -1};
  for (int64_t i = 0; i < std::ssize(values_); ++i) {
    if (!is_chosen[std::max(values_[i], 0)]) continue;
    const Index3 voxel = {i / extents_[2] / extents_[1], i / extents_[2] % extents_[1],
                          i % extents_[2]};
    for (int axis = 0; axis < 3; ++axis) {
      first[axis] = std::min(first[axis], voxel[axis]);
      last[axis] = std::max(last[axis], voxel[axis]);
    }
  }
  return last[0] < 0 ? std::nullopt : std::optional(std::array{first, last});
}

void PreviousLabels::take_part(const Index3& start, const Index3& size) {
  fill(size, [&](int64_t z, int64_t y, int64_t x) {
    const Index3 place = {z + start[0], y + start[1], x + start[2]};
    for (int axis = 0; axis < 3; ++axis) {
      if (place[axis] < 0 || place[axis] >= extents_[axis]) return kOutside;
    }
    return at(place[0], place[1], place[2]);
  });
}

void PreviousLabels::resample(const Resampling& resampling) {
  const std::array places = {resampling.way_there(0), resampling.way_there(1),
                             resampling.way_there(2)};
  fill(resampling.extents(), [&](int64_t z, int64_t y, int64_t x) {
    const std::array place = {places[0][z], places[1][y], places[2][x]};
    // Where two labels nearly tie, rounding decides, so this adds in the order of SciPy's zoom.
    Ballot ballot;
    for (int corner = 0; corner < 8; ++corner) {
      Index3 voxel;
      double share = 1;
      for (int axis = 0; axis < 3; ++axis) {
        const int step = corner >> (2 - axis) & 1;
        const auto low = static_cast<int64_t>(place[axis]);
        const double of_low = 1 - (place[axis] - static_cast<double>(low));
        voxel[axis] = low + step;
        share *= step == 1 ? 1 - of_low : of_low;
      }
      if (share > 0) ballot.add(at(voxel[0], voxel[1], voxel[2]), share);
    }
    const int nearest = at(std::llround(place[0]), std::llround(place[1]), std::llround(place[2]));
    return ballot.winner(resampling.resampler(), nearest);
  });
}

Grid PreviousLabels::appended_to(const Grid& volume, const std::vector<int>& labels) const {
  Grid result = device_.allocate(DType::kF32, volume.channels + std::ssize(labels), extents_,
                                 "the scan with the previous stage's labels");
  device_.copy(volume, result.channel(0, volume.channels));
  int64_t channel = volume.channels;
  for (const int label : labels) {
    Tensor map(DType::kU8, {std::ssize(values_)});
    std::ranges::transform(values_, map.mutable_data<uint8_t>(),
                           [&](int value) { return static_cast<uint8_t>(value == label); });
    device_.copy(Grid::dense(device_.upload(map.bytes(), "a label's map"), DType::kU8, 1, extents_),
                 result.channel(channel++));
  }
  return result;
}

Tensor read_previous_labels(const std::string& path, const std::string& output,
                            const ScanFiles& scan, Reader reader) {
  const std::string file = is_folder(path) ? file_of_case(path, output) : path;
  if (std::error_code ignored; std::filesystem::equivalent(file, output, ignored))
    fail("the result would replace the previous stage's labels \"{}\"; give it another place",
         file);
  const ScanFiles stored = read_scan({file});
  const Volume& volume = stored.volumes[0];
  const auto [depth, height, width] = scan.kji();
  if (volume.voxels.extents() != Extents{1, depth, height, width})
    fail("the labels \"{}\" are not of the scan's size; give those of this scan", file);
  ScanFiles{{scan.paths[0], file}, {scan.volumes[0], volume}}.check_one_grid(reader);
  Tensor labels(DType::kU16, {depth, height, width});
  auto* values = labels.mutable_data<uint16_t>();
  for (int64_t i = 0; i < labels.count(); ++i) {
    const double label = (volume.voxels.real(i) * volume.slope) + volume.intercept;
    if (!(label >= 0 && label <= UINT16_MAX) || label != std::floor(label))
      fail("\"{}\" holds {:g}, which is not a label; give the previous stage's result", file,
           label);
    values[i] = static_cast<uint16_t>(label);
  }
  return labels;
}

}  // namespace cuboid
