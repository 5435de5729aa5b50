#include "import/onnx/cuts.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "import/onnx/node_order.hpp"
#include "import/onnx/tensors.hpp"

namespace cuboid::importer::onnx {
namespace {

// That of a weight which a node combines with the tensor, or else 0.
int64_t type_from_readers(const GraphProto& graph, std::string_view name) {
  constexpr std::array<std::string_view, 11> kOfOneType = {"Add",
                                                           "Concat",
                                                           "Conv",
                                                           "ConvTranspose",
                                                           "Div",
                                                           "Gemm",
                                                           "InstanceNormalization",
                                                           "LayerNormalization",
                                                           "MatMul",
                                                           "Mul",
                                                           "Sub"};
  for (const NodeProto& node : graph.nodes) {
    if (!node.domain.empty() || std::ranges::count(kOfOneType, node.op_type) == 0 ||
        std::ranges::count(node.inputs, name) == 0)
      continue;
    for (const TensorProto& weight : graph.initializers) {
      if (std::ranges::count(node.inputs, weight.name) > 0) return weight.data_type;
    }
  }
  return 0;
}

}  // namespace

InputProto input_for_cut(const GraphProto& graph, std::string_view name,
                         const std::optional<TensorType>& found) {
  const auto own = std::ranges::find(graph.inputs, name, &InputProto::name);
  if (own != graph.inputs.end()) return *own;
  InputProto input{.name = name, .is_tensor = true};
  if (found) {
    input.data_type = onnx_type(found->element);
    input.shape.emplace();
    for (const Dim& extent : found->shape)
      input.shape->push_back({extent.is_constant() ? std::optional(extent.value()) : std::nullopt});
    return input;
  }
  if (const auto declared = find_declaration(graph, name); declared && declared->data_type != 0)
    return *declared;
  input.data_type = type_from_readers(graph, name);
  if (input.data_type == 0) {
    fail(ErrorKind::kUnsupported,
         "--cut names \"{}\", whose element type the file does not give; cut just before a node "
         "with weights, or add the tensor to the graph's value_info",
         name);
  }
  return input;
}

void cut_at(GraphProto& graph, std::span<const InputProto> cuts,
            std::span<const std::string_view> outputs) {
  const auto is_cut = [&](std::string_view name) {
    return std::ranges::count(cuts, name, &InputProto::name) > 0;
  };
  for (NodeProto& node : graph.nodes) {
    node.name = node.label();
    std::ranges::replace_if(node.outputs, is_cut, std::string_view());
  }
  std::erase_if(graph.initializers, [&](const TensorProto& tensor) { return is_cut(tensor.name); });
  std::unordered_set<std::string_view> read(outputs.begin(), outputs.end());
  for (const NodeProto* node : needed_nodes(graph, outputs)) {
    for (const std::string_view name : names_read(*node)) read.insert(name);
  }
  std::erase_if(graph.inputs, [&](const InputProto& input) {
    return is_cut(input.name) || !read.contains(input.name);
  });
  graph.inputs.insert(graph.inputs.begin(), cuts.begin(), cuts.end());
}

}  // namespace cuboid::importer::onnx
