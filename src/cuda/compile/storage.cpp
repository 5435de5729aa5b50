#include "cuda/compile/storage.hpp"

#include <algorithm>

#include "ir/op_traits.hpp"
#include "ir/quantised.hpp"

namespace cuboid::cuda {
namespace {

std::vector<int> inverse(const std::vector<int>& permutation) {
  std::vector<int> result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[permutation[i]] = static_cast<int>(i);
  return result;
}

// The input of the state that is written to this output, if it is one's.
std::optional<ValueId> state_fed_by(const Graph& graph, size_t output) {
  const auto back = static_cast<int>(graph.outputs().size() - output);
  if (back > graph.signature().state_count) return std::nullopt;
  return *(graph.inputs().end() - back);
}

// Whether that output is its state and then more.
bool is_history(const Graph& graph, size_t output) {
  const std::optional<ValueId> past = state_fed_by(graph, output);
  const Node& join = graph.producer(graph.outputs()[output]);
  return past && join.as<Concat>() != nullptr && join.inputs[0] == *past &&
         graph.shape(*past) != graph.shape(join.outputs[0]);
}

// Whether only transposes and reshapes lie between an attention and a value.
bool joins_heads(const Graph& graph, ValueId value) {
  const Node* node = &graph.producer(value);
  while (node->as<Transpose>() != nullptr || node->as<Reshape>() != nullptr)
    node = &graph.producer(node->inputs[0]);
  return node->as<Attention>() != nullptr;
}

}  // namespace

std::vector<StateSize> state_sizes(const Graph& graph) {
  std::vector<StateSize> sizes;
  auto input = graph.inputs().end() - graph.signature().state_count;
  for (const State& state : states_of(graph.signature()))
    sizes.push_back(size_in(graph.stored_type(*input++), state));
  return sizes;
}

Storage::Storage(const Graph& graph, const fusion::Candidates& candidates, Workspace& workspace,
                 const std::vector<View>& body_outputs)
    : graph_(graph),
      candidates_(candidates),
      workspace_(workspace),
      has_channels_(graph.value_count()),
      destinations_(graph.value_count()) {
  find_channels();
  for (const ValueId value : graph.outputs()) {
    const size_t index = outputs_.size();
    TensorType type = graph.type(value);
    if (const auto past = state_fed_by(graph, index)) type.element = graph.stored_type(*past);
    outputs_.push_back(graph.is_body() ? body_outputs[index]
                                       : workspace.callers(Address::Space::kOutput,
                                                           static_cast<int>(index), type));
    if (is_history(graph, index)) destinations_[value] = outputs_.back();
    // A value that layers read too stays in the layout that suits them, unless it is this one.
    if (!destinations_[value] && (candidates_.has_one_use(value) || !has_channels_[value]))
      destinations_[value] = outputs_.back();
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node)
    place_backwards(*node);
}

void Storage::find_channels() {
  const auto wants_vectors = [&](NodeId id) {
    const Node& reader = graph_.nodes()[id];
    return has_role(reader, kChannelVectors) || centred_levels(graph_, reader);
  };
  for (const Node& node : graph_.nodes()) {
    for (const ValueId value : node.outputs) {
      const Shape& shape = graph_.shape(value);
      const auto passes_channels_on = [&](ValueId input) {
        return has_channels_[input] && !shape.empty() &&
               (shape.back() == graph_.shape(input).back() || node.as<Concat>() != nullptr);
      };
      const std::vector<NodeId>& readers = candidates_.readers(value);
      has_channels_[value] = has_role(node, kChannelVectors) ||
                             (!readers.empty() && std::ranges::all_of(readers, wants_vectors)) ||
                             std::ranges::any_of(node.inputs, passes_channels_on);
    }
  }
}

const View& Storage::destination(ValueId value) {
  if (!destinations_[value]) {
    const Shape& shape = graph_.shape(value);
    // Up to 4 channels are repacked for tensor cores anyway, so padding would only add traffic.
    const bool is_padded =
        has_channels_[value] && shape.back().is_constant() && shape.back().value() > 4;
    const DType type = graph_.stored_type(value);
    destinations_[value] = is_padded ? workspace_.padded(type, shape, channel_padding(type))
                                     : workspace_.dense(type, shape);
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

bool Storage::extends_history(const Node& concat) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (graph_.outputs()[i] == concat.outputs[0] && is_history(graph_, i)) return true;
  }
  return false;
}

void Storage::place_backwards(const Node& node) {
  if (node.as<Concat>() != nullptr) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const View piece = concat_piece(node, i);
      const bool suits_readers = piece.type == graph_.stored_type(input) && row_pitch(piece) &&
                                 has_whole_vectors(piece, channel_padding(piece.type));
      if (!destinations_[input] && (candidates_.has_one_use(input) || suits_readers))
        destinations_[input] = piece;
    }
    return;
  }
  if (node.inputs.empty() || !candidates_.has_one_use(node.inputs[0])) return;
  const ValueId input = node.inputs[0];
  // An attention writes its heads side by side, where the next layer wants them.
  if (node.as<Reshape>() != nullptr && joins_heads(graph_, input)) destination(node.outputs[0]);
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
