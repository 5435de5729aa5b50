#pragma once

#include <array>
#include <vector>

#include "cpu/dense/dense.hpp"
#include "cpu/simd/products.hpp"

namespace cuboid::cpu {

// The stretches of a chunk's tiles. A block keeps only those in which some row is not in a pad.
struct StretchTable {
  simd::Stretch* stretches;  // [tiles, blocks, a block's stretches]
  int64_t* counts;           // [tiles, blocks]
};

// How a convolution's sum is cut into stretches of neighbouring floats, and those into blocks.
class StretchPlan {
 public:
  StretchPlan(const DenseShape& shape, int64_t block_terms);

  int64_t depth() const { return depth_; }  // of a stretch
  int64_t stretches() const { return stretches_; }
  int64_t block_stretches() const { return block_stretches_; }
  int64_t blocks() const { return blocks_; }
  int64_t tile_bytes() const;  // of the memory that list() needs

  StretchTable list(const float* input, int64_t first_voxel, int64_t row_count,
                    std::byte* memory) const;

 private:
  using Place = std::array<int64_t, 4>;  // an output's item and position

  const float* along_row(const float* row, int64_t x, int64_t tap, float*& spare) const;
  void point_at(const float* input, Place at, simd::Stretch* stretch, int row, float*& spare) const;
  void drop_empty(simd::Stretch* table, int rows, int64_t* counts) const;
  bool is_even(int64_t x) const;
  void list_even(const float* input, Place at, simd::Stretch* table, int64_t* counts) const;

  DenseShape shape_;
  int64_t joined_taps_;
  int64_t depth_;
  int64_t stretches_;
  int64_t block_stretches_;
  int64_t blocks_;
  std::vector<float> zeros_;
};

}  // namespace cuboid::cpu
