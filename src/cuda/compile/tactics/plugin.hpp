#pragma once

#include <vector>

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

// Whether a plugin, which knows no strides, can take this view for a tensor of `type`.
bool is_plain(const View& view, DType type);

Kernels plugin_kernels(const Plugin& op, const std::vector<View>& inputs,
                       const std::vector<View>& outputs);

}  // namespace cuboid::cuda
