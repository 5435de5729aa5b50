#include "fusion/gathered_rows.hpp"

#include <algorithm>

namespace cuboid::fusion {
namespace {

// Whether it takes rows of a float matrix by constant indices, none negative or out of range.
bool gathers_rows(const Graph& graph, const Node& node) {
  if (node.as<Gather>() == nullptr || node.as<Gather>()->axis != 0) return false;
  const Shape& shape = graph.shape(node.inputs[0]);
  const Tensor* indices = graph.constant(node.inputs[1]);
  if (indices == nullptr || indices->type() != DType::kI32 || indices->count() == 0 ||
      shape.size() != 2 || !is_static(shape) || indices->extents().back() != 1 ||
      graph.shape(node.outputs[0]).back() != shape.back() ||
      graph.type(node.inputs[0]).element != DType::kF32 ||
      graph.type(node.outputs[0]).element != DType::kF32)
    return false;
  const auto [least, most] =
      std::ranges::minmax(std::span(indices->data<int32_t>(), indices->count()));
  return least >= 0 && most < shape[0].value();
}

bool keeps_rows(const Graph& graph, const Node& node) {
  return node.as<Reshape>() != nullptr && !graph.shape(node.outputs[0]).empty() &&
         graph.shape(node.outputs[0]).back() == graph.shape(node.inputs[0]).back();
}

bool appends_zeros(const Graph& graph, const Node& node) {
  if (node.as<Concat>() == nullptr || node.as<Concat>()->axis != 0 || node.inputs.size() != 2)
    return false;
  const Tensor* zeros = graph.constant(node.inputs[1]);
  return zeros != nullptr &&
         std::ranges::all_of(zeros->bytes().chars(), [](char byte) { return byte == 0; });
}

bool has_one_row(const Graph& graph, ValueId value) {
  return element_count(graph.shape(value)) == graph.shape(value).back();
}

}  // namespace

std::optional<GatherAfterNorm> gather_after(const Graph& graph, const Candidates& candidates,
                                            const Node& norm) {
  if (!std::ranges::all_of(norm.epilogue.operands,
                           [&](ValueId operand) { return has_one_row(graph, operand); }))
    return std::nullopt;
  GatherAfterNorm found;
  for (ValueId value = norm.outputs[0];;) {
    if (!candidates.has_one_use(value) || candidates.readers(value).empty()) return std::nullopt;
    found.unstored.push_back(value);
    const Node& reader = graph.nodes()[candidates.readers(value)[0]];
    if (reader.inputs[0] != value || !reader.epilogue.expr.empty()) return std::nullopt;
    if (gathers_rows(graph, reader)) {
      found.gather = &reader;
      return found;
    }
    const bool is_matrix = graph.type(value).rank() == 2;
    if (!keeps_rows(graph, reader) && !(is_matrix && appends_zeros(graph, reader)))
      return std::nullopt;
    value = reader.outputs[0];
  }
}

std::optional<NormAfterGather> norm_after(const Graph& graph, const Candidates& candidates,
                                          const Node& gather) {
  if (!gathers_rows(graph, gather)) return std::nullopt;
  const ValueId rows = gather.outputs[0];
  std::vector<ValueId> spellings = {rows};
  for (const NodeId id : candidates.readers(rows)) {
    if (keeps_rows(graph, graph.nodes()[id])) spellings.push_back(graph.nodes()[id].outputs[0]);
  }
  for (const ValueId value : spellings) {
    for (const NodeId id : candidates.readers(value)) {
      const Node& reader = graph.nodes()[id];
      const auto is_constant = [&](ValueId operand) { return graph.constant(operand) != nullptr; };
      if (reader.as<RowNorm>() != nullptr && reader.inputs[0] == value &&
          std::ranges::all_of(reader.epilogue.operands, is_constant))
        return NormAfterGather{&reader,
                               candidates.has_one_use(rows) && candidates.has_one_use(value)};
    }
  }
  return std::nullopt;
}

}  // namespace cuboid::fusion
