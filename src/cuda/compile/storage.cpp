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

// Whether a slice is the end of the first axis that has several entries, and all of the others.
bool takes_last_rows(const Slice& slice, const Shape& shape) {
  const auto cut = static_cast<size_t>(
      std::ranges::find_if(shape, [](const Dim& dim) { return dim != 1; }) - shape.begin());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Slice::Range& range = slice.ranges[axis];
    if (range.step != 1 || range.start + range.count != shape[axis]) return false;
    if (axis != cut && range.start != 0) return false;
  }
  return cut + 1 < shape.size();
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
                 const std::vector<View>& body_outputs, bool reads_parts)
    : graph_(graph),
      candidates_(candidates),
      workspace_(workspace),
      reads_parts_(reads_parts),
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
    place_output(value, outputs_.back());
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node)
    place_backwards(*node);
}

bool Storage::suits_readers(const View& place, ValueId value) const {
  return place.type == graph_.stored_type(value) && row_pitch(place) &&
         has_whole_vectors(place, channel_padding(place.type));
}

// A value that layers read too stays in the layout that suits them, unless it is this one.
void Storage::place_output(ValueId value, const View& place) {
  const bool suits = !graph_.is_body() && suits_readers(place, value);
  if (destinations_[value] || (!candidates_.has_one_use(value) && has_channels_[value] && !suits))
    return;
  destinations_[value] = place;
  const Node& producer = graph_.producer(value);
  if (suits && only_copies(producer)) place_output(producer.inputs[0], place);
}

// Memory moves 64 bytes at once, so halves of 32 in one tensor would each cost as much as both.
bool Storage::is_side_by_side(const Node& concat) const {
  constexpr int64_t kHalfBytes = 32;
  const auto only_reader = [&](const Node& node) {
    const std::vector<NodeId>& readers = candidates_.readers(node.outputs[0]);
    const bool is_alone = readers.size() == 1 && candidates_.has_one_use(node.outputs[0]);
    return is_alone ? &graph_.nodes()[readers[0]] : nullptr;
  };
  const auto is_half_row = [&](ValueId part) {
    const Shape& shape = graph_.shape(part);
    return shape.size() == 5 && shape.back() == kHalfBytes && shape[1].lower_bound() >= 1;
  };
  if (!reads_parts_ || concat.as<Concat>()->axis != 4 || concat.inputs.size() != 2 ||
      !std::ranges::all_of(concat.inputs, is_half_row))
    return false;
  const Node* centring = only_reader(concat);
  const Node* conv = centring != nullptr ? only_reader(*centring) : nullptr;
  const std::optional<Levels> levels =
      conv != nullptr ? convolved_levels(graph_, *conv) : std::nullopt;
  const auto is_small = [](const WindowAxis& axis) { return axis.span() <= 3 && axis.stride == 1; };
  return levels && levels->value == concat.outputs[0] && levels->zero_point == 0 &&
         std::ranges::count(conv->reads(), conv->inputs[0]) == 1 &&
         std::ranges::all_of(conv->as<Conv>()->window, is_small);
}

bool Storage::is_window(const Node& node) const {
  constexpr size_t kMostParts = 4;
  const ValueId value = node.outputs[0];
  const auto* concat = node.as<Concat>();
  if (concat != nullptr && is_side_by_side(node)) return true;
  if (concat == nullptr || concat->axis != 1 || graph_.type(value).rank() != 5 ||
      node.inputs.size() > kMostParts || !candidates_.has_one_use(value) ||
      candidates_.readers(value).empty())
    return false;
  const Node& reader = graph_.nodes()[candidates_.readers(value)[0]];
  return reader.as<Conv>() != nullptr && reader.inputs[0] == value;
}

bool Storage::only_copies(const Node& node) const {
  const auto* map = node.as<Map>();
  if (map == nullptr || node.inputs.size() != 1 || graph_.is_body()) return false;
  const DType type = graph_.stored_type(node.outputs[0]);
  return is_half(type) && graph_.stored_type(node.inputs[0]) == type &&
         std::ranges::all_of(map->expr.code, [&](const Instruction& step) {
           return (step.op == ScalarOp::kOperand || step.op == ScalarOp::kCast) &&
                  (step.type == type || step.type == DType::kF32);
         });
}

const View* Storage::output_place(ValueId value) const {
  const std::optional<View>& place = destinations_[value];
  return !graph_.is_body() && place && place->space == Address::Space::kOutput ? &*place : nullptr;
}

std::optional<ValueId> Storage::kept_tail(ValueId value) const {
  for (const NodeId id : candidates_.readers(value)) {
    const Node& reader = graph_.nodes()[id];
    const View* place = output_place(reader.outputs[0]);
    if (reader.as<Slice>() != nullptr &&
        takes_last_rows(*reader.as<Slice>(), graph_.shape(value)) && place != nullptr &&
        suits_readers(*place, value))
      return reader.outputs[0];
  }
  return std::nullopt;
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

void Storage::place_parts(const Node& concat) {
  if (is_side_by_side(concat)) return;
  const auto joins_an_output = [&](NodeId id) {
    const Node& reader = graph_.nodes()[id];
    return reader.as<Concat>() != nullptr && output_place(reader.outputs[0]) != nullptr;
  };
  for (size_t i = 0; i < concat.inputs.size(); ++i) {
    const ValueId input = concat.inputs[i];
    // A window may not need its copy, and an output does.
    if (is_window(concat) && std::ranges::any_of(candidates_.readers(input), joins_an_output))
      continue;
    const View piece = concat_piece(concat, i);
    if (!destinations_[input] && (candidates_.has_one_use(input) || suits_readers(piece, input)))
      destinations_[input] = piece;
  }
}

void Storage::place_backwards(const Node& node) {
  if (node.as<Concat>() != nullptr) return place_parts(node);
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
