#pragma once

#include <optional>

#include "import/onnx/call.hpp"

namespace cuboid::importer::onnx {

// ONNX's Conv with the attributes of `call`, which the quantised convolutions share.
Value convolution(Call& call, Value x, Value weights, std::optional<Value> bias);

// The node's strides, dilations and explicit pads.
Window read_window(Call& call, const Extents& kernel);
// The sizes of the weights' taps, which "kernel_shape" must agree with.
Extents kernel_of(Call& call, Value weights);
// Likewise its AveragePool.
Value average_pool(Call& call, Value x);

}  // namespace cuboid::importer::onnx
