#include "jobs/volume/cleanup.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace cuboid {
namespace {

using enum Cleanup::Kind;

// For each label, a number that it shares with those that it may make a piece with; 0 for none.
std::vector<int> groups_of(const Cleanup& step) {
  std::vector<int> groups(UINT16_MAX + 1);
  if (step.kind == kDropSmall && step.labels.empty()) std::iota(groups.begin(), groups.end(), 0);
  for (const int label : step.labels) groups[label] = step.kind == kDropSmall ? label : 1;
  return groups;
}

struct Piece {
  int64_t first = 0;  // one of its voxels
  int64_t size = 0;
};

template <typename T>
class Pieces {
 public:
  Pieces(Tensor& labels, const std::vector<int>& groups, bool joins_corners)
      : labels_(labels.mutable_data<T>()),
        extents_(labels.extents()),
        groups_(groups),
        is_seen_(labels.count()) {
    for (int i = 0; i < 27; ++i) {
      const std::array<int64_t, 3> step = {(i / 9) - 1, (i / 3 % 3) - 1, (i % 3) - 1};
      const auto still_axes = std::ranges::count(step, 0);
      if (still_axes == 2 || (joins_corners && still_axes < 2)) steps_.push_back(step);
    }
    for (int64_t voxel = 0; voxel < labels.count(); ++voxel) {
      if (groups_[labels_[voxel]] == 0 || is_seen_[voxel]) continue;
      Piece& piece = pieces_.emplace_back(Piece{voxel});
      flood(voxel, [&](int64_t /*voxel*/) { ++piece.size; });
    }
  }

  const std::vector<Piece>& all() const { return pieces_; }
  void erase(const Piece& piece) {
    flood(piece.first, [&](int64_t voxel) { labels_[voxel] = 0; });
  }

 private:
  // Turns over the mark of each voxel of a piece, so a second flood finds the same ones.
  template <typename Visit>
  void flood(int64_t first, const Visit& visit) {
    const int64_t height = extents_[1];
    const int64_t width = extents_[2];
    const int group = groups_[labels_[first]];
    const bool mark = is_seen_[first];
    is_seen_[first] = !mark;
    for (std::vector<int64_t> front = {first}; !front.empty();) {
      for (const int64_t voxel : std::exchange(front, {})) {
        visit(voxel);
        const std::array place = {voxel / width / height, voxel / width % height, voxel % width};
        for (const auto& step : steps_) {
          const int64_t z = place[0] + step[0];
          const int64_t y = place[1] + step[1];
          const int64_t x = place[2] + step[2];
          if (z < 0 || y < 0 || x < 0 || z == extents_[0] || y == height || x == width) continue;
          const int64_t other = (((z * height) + y) * width) + x;
          if (is_seen_[other] != mark || groups_[labels_[other]] != group) continue;
          is_seen_[other] = !mark;
          front.push_back(other);
        }
      }
    }
  }

  T* labels_;
  Extents extents_;
  const std::vector<int>& groups_;
  std::vector<std::array<int64_t, 3>> steps_;
  std::vector<bool> is_seen_;
  std::vector<Piece> pieces_;
};

template <typename T>
std::string clean(Tensor& labels, const Cleanup& step, const PieceRules& rules) {
  const std::vector<int> groups = groups_of(step);
  std::vector<std::string> numbers;
  for (const int label : step.labels) numbers.push_back(std::to_string(label));
  const std::string chosen = numbers.empty() ? "each label" : join(numbers, ",");
  if (step.kind == kKeepLabels) {
    for (T& label : std::span(labels.mutable_data<T>(), labels.count())) {
      if (groups[label] == 0) label = 0;
    }
    return text("all but {} become background", chosen);
  }
  Pieces<T> pieces(labels, groups, rules.joins_corners);
  int64_t largest = 0;
  for (const Piece& piece : pieces.all()) largest = std::max(largest, piece.size);
  int64_t count = 0;
  int64_t voxels = 0;
  for (const Piece& piece : pieces.all()) {
    const bool stays = step.kind == kKeepLargest
                           ? piece.size == largest
                           : static_cast<double>(piece.size) * rules.voxel_ml > step.ml;
    if (stays) continue;
    pieces.erase(piece);
    ++count;
    voxels += piece.size;
  }
  return text(
      "{} piece(s) of {} go, with {} voxels: {}", count, chosen, voxels,
      step.kind == kKeepLargest ? "all but the largest" : text("those up to {:g} ml", step.ml));
}

}  // namespace

std::string clean_up(Tensor& labels, const Cleanup& step, const PieceRules& rules) {
  if (step.kind == kDropSmall && !(rules.voxel_ml > 0))
    fail("drop-small counts millilitres, and this scan does not say how large its voxels are");
  Tensor own(labels.type(), labels.extents());
  std::memcpy(own.mutable_data<void>(), labels.bytes().data(), labels.bytes().size());
  labels = std::move(own);
  return labels.type() == DType::kU8 ? clean<uint8_t>(labels, step, rules)
                                     : clean<uint16_t>(labels, step, rules);
}

}  // namespace cuboid
