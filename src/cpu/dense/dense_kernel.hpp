#pragma once

#include <functional>

#include "cpu/dense/dense.hpp"

namespace cuboid::cpu {

// What the dense kernels share: weights in panels, and the way from sums to the
// output, with its epilogue and its statistics.
class DenseKernel : public Kernel {
 protected:
  DenseKernel(const Problem& problem, const DenseShape& shape, bool is_bf16 = false);

  struct Panel {
    int64_t first_vector;
    int vectors;
  };

  // Statistics are summed for each part of an item, and the parts in order, so that the result does
  // not depend on the threads. There are at most this many parts in all, or one for each item.
  static constexpr int64_t kMostParts = 512;
  void plan_parts(int64_t parts_per_item);
  void clear_statistics(const Arguments& arguments) const;
  // From voxels of the output, while they are in the cache. The filters fill a vector.
  void measure(const Arguments& arguments, int64_t first_voxel, int64_t voxels,
               std::span<const Panel> panels, int64_t part) const;
  void write_statistics(const Arguments& arguments) const;

  // Returns where in the scratch they lie.
  int64_t reserve(int64_t bytes);
  simd::Affine epilogue_at(const Arguments& arguments, int64_t item) const;
  // With everything but the sums and their rows. `part` counts through the batch.
  simd::Finish finishing(const Arguments& arguments, const simd::Affine& epilogue,
                         int64_t part) const;

  // The affine's values by channel repeat after `period` filters.
  void lay_out(const simd::Affine& affine, float* output, const Panel& panel, int64_t period,
               simd::PanelEpilogue& epilogue) const;

  int64_t padded_filters() const { return vectors_ * widths_.lanes; }
  // Of the `lane`-th float of a panel's row; -1 past the last filter.
  int64_t filter_of(const Panel& panel, int64_t lane) const;

  DenseShape shape_;
  simd::Widths widths_;
  int threads_;
  int64_t vectors_;
  std::vector<Panel> panels_;
  std::optional<AffineForm> epilogue_;
  std::optional<Neighbours::Statistics> statistics_;
  int64_t parts_per_item_ = 1;
  std::array<std::array<simd::TileFunction, simd::kMostPanelVectors + 1>, simd::kTileRows + 1>
      tiles_ = {};  // by rows and vectors

 private:
  simd::LaneSums* sums_of(const Arguments& arguments, int64_t part) const;

  int64_t statistics_offset_bytes_ = 0;
};

}  // namespace cuboid::cpu
