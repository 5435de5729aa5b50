#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/kernel.hpp"

namespace cuboid::cpu::onednn {

enum class PostOp : uint8_t { kAddResidual, kRelu };

// An epilogue in oneDNN's terms: a bias, then post-ops. Numbers count the layer's reads.
struct Fusion {
  std::optional<int> bias;
  std::optional<int> residual;
  std::vector<PostOp> post_ops;

  bool has_relu() const;
};

// Empty unless the whole epilogue matches.
std::optional<Fusion> match_epilogue(const Problem& problem);

}  // namespace cuboid::cpu::onednn
