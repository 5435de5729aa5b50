#include "cuda/compile/conv_neighbours.hpp"

#include <algorithm>

namespace cuboid::cuda {
namespace {

// Whether all but its input are float32 constants with one part for each filter.
bool can_join(const Node& node, const Graph& graph) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || tap_count(conv->window) != 1) return false;
  const Dim& filters = graph.shape(node.outputs[0]).back();
  const auto is_constant = [&](ValueId value) {
    return graph.constant(value) != nullptr && graph.type(value).element == DType::kF32 &&
           graph.constant(value)->count() > 0;
  };
  return is_constant(node.inputs[1]) && filters.is_multiple_of(kChannelPadding) &&
         std::all_of(node.epilogue.operands.begin(), node.epilogue.operands.end(),
                     [&](ValueId value) {
                       return is_constant(value) && graph.shape(value).back() == filters &&
                              element_count(graph.shape(value)) == filters;
                     });
}

}  // namespace

std::vector<const Node*> siblings_of(const Node& conv, const Graph& graph, Storage& storage) {
  constexpr size_t kMostSiblings = 4;
  std::vector<const Node*> siblings = {&conv};
  if (!can_join(conv, graph)) return siblings;
  for (const NodeId id : storage.readers(conv.inputs[0])) {
    const Node& other = graph.nodes()[id];
    if (&other <= siblings.back() || !can_join(other, graph) || other.inputs[0] != conv.inputs[0] ||
        other.as<Conv>()->window != conv.as<Conv>()->window ||
        other.epilogue.expr != conv.epilogue.expr ||
        other.epilogue.operands.size() != conv.epilogue.operands.size() ||
        other.origin.precision != conv.origin.precision ||
        storage.destination(other.outputs[0]).type != storage.destination(conv.outputs[0]).type) {
      continue;
    }
    siblings.push_back(&other);
    if (siblings.size() == kMostSiblings) break;
  }
  return siblings;
}

Tensor joined_constants(const std::vector<const Node*>& nodes, size_t index, const Graph& graph) {
  int64_t count = 0;
  for (const Node* node : nodes) count += graph.constant(node->reads()[index])->count();
  Tensor joined(DType::kF32, {count});
  auto* end = joined.mutable_data<float>();
  for (const Node* node : nodes) {
    const Tensor& part = *graph.constant(node->reads()[index]);
    end = std::copy_n(part.data<float>(), part.count(), end);
  }
  return joined;
}

const Node* plane_pool_after(const Node& conv, const Graph& graph, const Storage& storage) {
  const ValueId value = conv.outputs[0];
  if (conv.as<Conv>() == nullptr || !storage.has_one_use(value) || storage.readers(value).empty())
    return nullptr;
  const Node& reader = graph.nodes()[storage.readers(value)[0]];
  const auto* pool = reader.as<Pool>();
  if (pool == nullptr || pool->kind != Pool::Kind::kMax || pool->ceil_mode ||
      !reader.epilogue.expr.empty() || pool->window.size() < 2 || pool->window.size() > 3 ||
      element_count(graph.shape(reader.outputs[0])) == 0) {
    return nullptr;
  }
  const bool halves_planes = std::all_of(
      pool->window.end() - 2, pool->window.end(),
      [](const WindowAxis& axis) { return axis == WindowAxis{.size = 2, .stride = 2}; });
  return halves_planes ? &reader : nullptr;
}

}  // namespace cuboid::cuda
