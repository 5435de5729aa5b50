#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/tensor.hpp"

namespace cuboid::importer::nnunet {

// PlainConvUNet or ResidualEncoderUNet, of the library dynamic-network-architectures.
struct Architecture {
  struct Stage {
    int64_t features = 0;
    Extents kernel;
    Extents stride;
    int64_t blocks = 0;
  };

  int64_t channels = 0;
  int64_t classes = 0;
  Extents patch;
  bool is_residual = false;
  int64_t stem_features = 0;  // of a residual one
  std::vector<Stage> encoder;
  std::vector<int64_t> decoder_units;  // from the deepest stage
  bool has_bias = true;

  bool has_norm = true;
  bool norm_is_affine = true;
  bool norm_is_running = false;  // it uses the statistics of training, as a batch norm does
  double epsilon = 1e-5;

  double negative_slope = 0.01;  // 0 for ReLU
  bool activates_first = false;  // before the norm
};

}  // namespace cuboid::importer::nnunet
