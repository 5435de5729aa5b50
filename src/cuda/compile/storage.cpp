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

}  // namespace

Storage::Storage(const Graph& graph, const fusion::Candidates& candidates, Workspace& workspace,
                 const std::vector<View>& body_outputs)
    : graph_(graph),
      candidates_(candidates),
      workspace_(workspace),
      has_channels_(graph.value_count()),
      destinations_(graph.value_count()) {
  find_channels();
  for (const ValueId value : graph.outputs()) {
    outputs_.push_back(graph.is_body() ? body_outputs[outputs_.size()]
                                       : workspace.callers(Address::Space::kOutput,
                                                           static_cast<int>(outputs_.size()),
                                                           graph.type(value)));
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
