#include "cpu/dense/stretch_plan.hpp"

#include "base/checked.hpp"

namespace cuboid::cpu {
namespace {

using simd::kTileRows;
using simd::Stretch;

// Fewer channels than this are too short a loop, so a stretch is then a whole row of taps.
constexpr int64_t kThinChannels = 32;

}  // namespace

StretchPlan::StretchPlan(const DenseShape& shape, int64_t block_terms)
    : shape_(shape),
      joined_taps_(
          shape.channels < kThinChannels && shape.axes[2].dilation == 1 ? shape.axes[2].size : 1),
      depth_(joined_taps_ * shape.channels),
      stretches_(shape.taps() / joined_taps_),
      block_stretches_(
          ceil_div(stretches_, ceil_div(stretches_, std::max<int64_t>(block_terms / depth_, 1)))),
      blocks_(ceil_div(stretches_, block_stretches_)),
      zeros_(depth_) {}

int64_t StretchPlan::tile_bytes() const {
  const int64_t spare_bytes = joined_taps_ > 1 ? 4 * depth_ * kTileRows : 0;
  return (stretches_ * (int64_t{sizeof(Stretch)} + spare_bytes)) + (8 * blocks_);
}

// Joined taps that cross the border are copied, with their zeros.
const float* StretchPlan::along_row(const float* row, int64_t x, int64_t tap, float*& spare) const {
  const DenseShape::Axis& width = shape_.axes[2];
  const int64_t first = (x * width.stride) + (tap * width.dilation) - width.pad;
  if (first >= 0 && first + joined_taps_ <= width.input) return row + (first * shape_.channels);
  const int64_t begin = std::max<int64_t>(first, 0);
  const int64_t end = std::min(first + joined_taps_, width.input);
  if (begin >= end) return zeros_.data();
  std::fill_n(spare, depth_, 0.0F);
  std::copy(row + (begin * shape_.channels), row + (end * shape_.channels),
            spare + ((begin - first) * shape_.channels));
  return std::exchange(spare, spare + depth_);
}

void StretchPlan::point_at(const float* input, Place at, Stretch* stretch, int row,
                           float*& spare) const {
  const auto& [depth, height, width] = shape_.axes;
  const int64_t per_row = width.size / joined_taps_;
  for (int64_t i = 0; i < depth.size; ++i) {
    const int64_t z = depth.source(at[1], i);
    for (int64_t j = 0; j < height.size; ++j) {
      const int64_t y = height.source(at[2], j);
      const float* line = z < 0 || y < 0
                              ? nullptr
                              : input + (((((at[0] * depth.input) + z) * height.input) + y) *
                                         width.input * shape_.channels);
      for (int64_t k = 0; k < per_row; ++k)
        (stretch++)->rows[row] = line == nullptr ? zeros_.data() : along_row(line, at[3], k, spare);
    }
  }
}

void StretchPlan::drop_empty(Stretch* table, int rows, int64_t* counts) const {
  for (int64_t block = 0; block < blocks_; ++block) {
    Stretch* kept = table + (block * block_stretches_);
    counts[block] = 0;
    for (int64_t i = block * block_stretches_;
         i < std::min((block + 1) * block_stretches_, stretches_); ++i) {
      table[i].first_term = i * depth_;
      if (std::all_of(table[i].rows, table[i].rows + rows,
                      [&](const float* row) { return row == zeros_.data(); }))
        continue;
      if (Stretch* place = kept + counts[block]++; place != table + i) *place = table[i];
    }
  }
}

// Whether a whole tile from here lies in one row, and none of its taps in that row's pads.
bool StretchPlan::is_even(int64_t x) const {
  const DenseShape::Axis& width = shape_.axes[2];
  return x + kTileRows <= width.output && width.source(x, 0) >= 0 &&
         width.source(x + kTileRows - 1, width.size - 1) >= 0;
}

void StretchPlan::list_even(const float* input, Place at, Stretch* table, int64_t* counts) const {
  const auto [depth, height, width] = shape_.axes;
  const int64_t channels = shape_.channels;
  const int64_t per_row = width.size / joined_taps_;
  const int64_t step = width.stride * channels;
  input += width.source(at[3], 0) * channels;
  std::fill_n(counts, blocks_, 0);
  int64_t term = 0;
  int64_t room = block_stretches_;
  for (int64_t i = 0; i < depth.size; ++i) {
    const int64_t z = depth.source(at[1], i);
    for (int64_t j = 0; j < height.size; ++j) {
      const int64_t y = height.source(at[2], j);
      const int64_t line = ((((at[0] * depth.input) + z) * height.input) + y) * width.input;
      for (int64_t k = 0; k < per_row; ++k, term += depth_) {
        if (z >= 0 && y >= 0) {
          Stretch& stretch = table[(*counts)++];
          const float* first = input + ((line + (k * width.dilation)) * channels);
#pragma GCC unroll 6
          for (int row = 0; row < kTileRows; ++row) stretch.rows[row] = first + (row * step);
          stretch.first_term = term;
        }
        if (--room > 0) continue;
        room = block_stretches_;
        table += room;
        ++counts;
      }
    }
  }
}

StretchTable StretchPlan::list(const float* input, int64_t first_voxel, int64_t row_count,
                               std::byte* memory) const {
  const int64_t tiles = ceil_div(row_count, kTileRows);
  auto* table = reinterpret_cast<Stretch*>(memory);
  auto* counts = reinterpret_cast<int64_t*>(table + (tiles * stretches_));
  auto* spare = reinterpret_cast<float*>(counts + (tiles * blocks_));
  const StretchTable result = {table, counts};
  Place at = {first_voxel};
  for (int axis = 3; axis > 0; --axis) {
    at[axis] = at[0] % shape_.axes[axis - 1].output;
    at[0] /= shape_.axes[axis - 1].output;
  }
  const auto advance = [&] {
    int axis = 3;
    while (++at[axis] == (axis > 0 ? shape_.axes[axis - 1].output : -1)) at[axis--] = 0;
  };
  for (int64_t first = 0; first < row_count;
       first += kTileRows, table += stretches_, counts += blocks_) {
    const auto rows = static_cast<int>(std::min<int64_t>(kTileRows, row_count - first));
    if (is_even(at[3])) {
      list_even(input, at, table, counts);
      at[3] += kTileRows - 1;
      advance();
      continue;
    }
    for (int row = 0; row < rows; ++row, advance()) point_at(input, at, table, row, spare);
    drop_empty(table, rows, counts);
  }
  return result;
}

}  // namespace cuboid::cpu
