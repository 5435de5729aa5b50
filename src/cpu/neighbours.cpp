#include "cpu/neighbours.hpp"

#include <algorithm>

namespace cuboid::cpu {
namespace {

class Fusion {
 public:
  Fusion(const Graph& graph, const std::vector<Operand>& values,
         const std::vector<std::vector<NodeId>>& readers, FusedConvolution& result)
      : graph_(graph), values_(values), readers_(readers), result_(result) {}

  // Reads the parts of a Concat where they lie, and applies a norm's Map as it reads.
  void take_sources(ValueId input) {
    const Node& producer = graph_.producer(input);
    const auto* concat = producer.as<Concat>();
    if (concat != nullptr && is_private(input) &&
        concat->axis + 1 == std::ssize(values_[input].extents)) {
      result_.absorbed.push_back(graph_.producer_id(input));
      for (const ValueId part : producer.inputs) {
        if (values_[part].count() > 0) add_source(part);
      }
    } else {
      add_source(input);
    }
    result_.reads[0] = result_.reads[result_.neighbours.sources[0].read];
  }

  void take_statistics(ValueId output) {
    const int channels = static_cast<int>(values_[output].extents.size()) - 1;
    for (const NodeId id : readers_[output]) {
      const Node& reader = graph_.nodes()[id];
      const auto* op = reader.as<NormCoefficients>();
      if (op == nullptr || op->norm.channel_axis != channels ||
          std::ssize(op->norm.axes) != channels - 1 || std::ranges::count(op->norm.axes, 0) > 0 ||
          reader.inputs[0] != output || graph_.constant(reader.inputs[1]) == nullptr ||
          graph_.constant(reader.inputs[2]) == nullptr) {
        continue;
      }
      result_.neighbours.statistics = {op->norm.group_size, op->norm.epsilon};
      result_.reads.insert(result_.reads.end(), reader.inputs.begin() + 1, reader.inputs.end());
      result_.writes.insert(result_.writes.end(), reader.outputs.begin(), reader.outputs.end());
      result_.absorbed.push_back(id);
      return;
    }
  }

 private:
  bool is_private(ValueId value) const {
    return readers_[value].size() == 1 && std::ranges::count(graph_.outputs(), value) == 0;
  }

  void add_source(ValueId value) {
    Neighbours::Source source = {values_[value].extents.back(),
                                 static_cast<int>(result_.reads.size())};
    const Node& producer = graph_.producer(value);
    if (const auto* map = producer.as<Map>();
        map != nullptr && is_private(value) &&
        values_[producer.inputs[0]].extents == values_[value].extents) {
      std::vector<Operand> operands;
      for (const ValueId input : producer.inputs) operands.push_back(values_[input]);
      source.prologue = match_affine(map->expr, operands);
      if (source.prologue && source.prologue->residual) source.prologue.reset();
    }
    if (source.prologue) {
      result_.reads.insert(result_.reads.end(), producer.inputs.begin(), producer.inputs.end());
      result_.absorbed.push_back(graph_.producer_id(value));
    } else {
      result_.reads.push_back(value);
    }
    result_.neighbours.sources.push_back(source);
  }

  const Graph& graph_;
  const std::vector<Operand>& values_;
  const std::vector<std::vector<NodeId>>& readers_;
  FusedConvolution& result_;
};

}  // namespace

FusedConvolution fuse_neighbours(const Graph& graph, const Node& node, const Problem& problem,
                                 std::string tactic, const std::vector<Operand>& values,
                                 const std::vector<std::vector<NodeId>>& readers) {
  FusedConvolution result = {
      .tactic = std::move(tactic), .reads = node.reads(), .writes = node.outputs};
  const bool is_winograd = result.tactic == "Winograd";
  if ((!is_winograd && result.tactic != "blocked") ||
      !match_affine(problem.epilogue, problem.epilogue_inputs()))
    return result;
  Fusion fusion(graph, values, readers, result);
  if (is_winograd) fusion.take_sources(node.inputs[0]);
  fusion.take_statistics(node.outputs[0]);
  return result;
}

}  // namespace cuboid::cpu
