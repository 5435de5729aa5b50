#include "cuda/compile/storage.hpp"

#include <algorithm>

namespace cuboid::cuda {
namespace {

bool multiplies(const Node& node) {
  return node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr ||
         node.as<MatMul>() != nullptr;
}

bool is_window(const Node& node) {
  return node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr ||
         node.as<Pool>() != nullptr;
}

bool is_view(const Node& node) {
  return node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr ||
         node.as<Slice>() != nullptr || node.as<Expand>() != nullptr;
}

bool works_in_float32(const Node& node) {
  return node.as<Reduce>() != nullptr || node.as<Cumulate>() != nullptr ||
         node.as<Scan>() != nullptr || node.as<Plugin>() != nullptr;
}

// Whether a small error in an operand can become a large one in the result.
bool has_steps(const Expr& expr) {
  return std::any_of(expr.code.begin(), expr.code.end(), [&](const Instruction& step) {
    return step.op == ScalarOp::kFloor || step.op == ScalarOp::kCeil ||
           (step.op == ScalarOp::kCast && is_integer(step.type) &&
            is_float(expr.code[step.arguments[0]].type));
  });
}

// Values that end as sampling positions or indices, back to the nearest convolution.
std::vector<bool> find_coordinates(const Graph& graph) {
  std::vector<bool> is_coordinate(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->as<GridSample>() != nullptr) is_coordinate[node->inputs[1]] = true;
    const Map* map = node->as<Map>();
    if (!is_coordinate[node->outputs[0]] && (map == nullptr || !has_steps(map->expr))) continue;
    for (const ValueId value : multiplies(*node) ? node->epilogue.operands : node->reads()) {
      is_coordinate[value] = true;
    }
  }
  return is_coordinate;
}

std::vector<int> inverse(const std::vector<int>& permutation) {
  std::vector<int> result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[permutation[i]] = static_cast<int>(i);
  return result;
}

}  // namespace

Precision precision_of(const Node& node, Precision engine) {
  return node.origin.precision.value_or(engine);
}

Storage::Storage(const Graph& graph, Precision precision, Workspace& workspace,
                 const std::vector<View>& body_outputs)
    : graph_(graph),
      workspace_(workspace),
      readers_(graph.readers()),
      destinations_(graph.value_count()) {
  for (const auto& readers : readers_) uses_.push_back(static_cast<int>(readers.size()));
  for (const ValueId value : graph.outputs()) ++uses_[value];
  choose_types(precision);
  for (const ValueId value : graph.outputs()) {
    outputs_.push_back(graph.is_body() ? body_outputs[outputs_.size()]
                                       : workspace.callers(Address::Space::kOutput,
                                                           static_cast<int>(outputs_.size()),
                                                           graph.type(value)));
    // A value that layers read too stays in the layout that suits them, unless it is this one.
    if (!destinations_[value] && (has_one_use(value) || !has_channels_[value]))
      destinations_[value] = outputs_.back();
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node)
    place_backwards(*node);
}

void Storage::choose_types(Precision engine) {
  const std::vector<bool> is_coordinate = find_coordinates(graph_);
  types_.resize(graph_.value_count());
  has_channels_.resize(graph_.value_count());
  for (const Node& node : graph_.nodes()) {
    const Precision precision = precision_of(node, engine);
    for (const ValueId value : node.outputs) {
      const Shape& shape = graph_.shape(value);
      const auto all_readers = [&](bool (*test)(const Node&)) {
        return !readers_[value].empty() &&
               std::all_of(readers_[value].begin(), readers_[value].end(),
                           [&](NodeId reader) { return test(graph_.nodes()[reader]); });
      };
      bool follows_half = false;
      has_channels_[value] = is_window(node) || all_readers(is_window);
      for (const ValueId input : node.inputs) {
        follows_half |= is_half(types_[input]) && graph_.type(input).element == DType::kF32;
        has_channels_[value] =
            has_channels_[value] ||
            (has_channels_[input] && !shape.empty() &&
             (shape.back() == graph_.shape(input).back() || node.as<Concat>() != nullptr));
      }
      types_[value] = graph_.type(value).element;
      if (is_view(node)) {
        types_[value] = types_[node.inputs[0]];
        continue;
      }
      const bool is_narrow =
          multiplies(node) || all_readers(multiplies) ||
          (follows_half && !works_in_float32(node) && !all_readers(works_in_float32));
      if (types_[value] != DType::kF32 || !is_narrow || is_coordinate[value] ||
          node.inputs.empty() || node.as<NormCoefficients>() != nullptr) {
        continue;
      }
      if (precision == Precision::kFp16) types_[value] = DType::kF16;
      if (precision == Precision::kBf16) types_[value] = DType::kBF16;
    }
  }
}

const View& Storage::destination(ValueId value) {
  if (!destinations_[value]) {
    const Shape& shape = graph_.shape(value);
    // Up to 4 channels are repacked for tensor cores anyway, so padding would only add traffic.
    const bool is_padded =
        has_channels_[value] && shape.back().is_constant() && shape.back().value() > 4;
    destinations_[value] = is_padded ? workspace_.padded(types_[value], shape)
                                     : workspace_.dense(types_[value], shape);
  }
  return *destinations_[value];
}

View Storage::concat_piece(const Node& concat, size_t index) {
  const int axis = concat.as<Concat>()->axis;
  Dim start = 0;
  for (size_t i = 0; i < index; ++i) start = start + graph_.shape(concat.inputs[i])[axis];
  View piece = sliced(destination(concat.outputs[0]), axis,
                      {start, graph_.shape(concat.inputs[index])[axis]});
  piece.regions = {workspace_.new_region()};
  return piece;
}

void Storage::place_backwards(const Node& node) {
  if (node.as<Concat>() != nullptr) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const View piece = concat_piece(node, i);
      const bool suits_readers = piece.type == types_[input] && row_pitch(piece) &&
                                 has_whole_vectors(piece, kChannelPadding);
      if (!destinations_[input] && (has_one_use(input) || suits_readers))
        destinations_[input] = piece;
    }
    return;
  }
  if (node.inputs.empty() || !has_one_use(node.inputs[0])) return;
  const ValueId input = node.inputs[0];
  const std::optional<View>& placed = destinations_[node.outputs[0]];
  if (const auto* transpose = node.as<Transpose>(); transpose != nullptr && placed) {
    destinations_[input] = transposed(*placed, inverse(transpose->permutation));
  } else if (node.as<Reshape>() != nullptr && placed) {
    destinations_[input] = reshaped(*placed, graph_.shape(input));
  } else if (const auto* reshape = node.as<Reshape>(); reshape != nullptr && has_channels_[input]) {
    // Padding would be in the way of a Reshape that does not keep the channels.
    has_channels_[input] =
        !reshape->shape.empty() && reshape->shape.back() == graph_.shape(input).back();
  }
}

}  // namespace cuboid::cuda
