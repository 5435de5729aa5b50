#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "import/onnx/model.hpp"
#include "ir/signature.hpp"

namespace cuboid::importer::onnx {

// An inner tensor as an input. `found` is its type, if the nodes before it can be imported.
InputProto input_for_cut(const GraphProto& graph, std::string_view name,
                         const std::optional<TensorType>& found);

// Makes `cuts` the first inputs, and drops the others that `outputs` then no longer need.
void cut_at(GraphProto& graph, std::span<const InputProto> cuts,
            std::span<const std::string_view> outputs);

}  // namespace cuboid::importer::onnx
