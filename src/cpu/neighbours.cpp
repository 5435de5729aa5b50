#include "cpu/neighbours.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/integers.hpp"
#include "cpu/tactics.hpp"

namespace cuboid::cpu {
namespace {

// With fewer, threads share out a layer's filters, and a transpose costs little.
constexpr int64_t kLeastTransposedVoxels = 4096;
constexpr int64_t kLeastPrologueVoxels = 2048;

// The kernel reads a part of a Concat where it lies, and applies a norm's Map as it reads.
void take_source(const fusion::Source& part, const std::vector<Operand>& values,
                 FusedConvolution& result) {
  Neighbours::Source source = {values[part.value].extents.back(),
                               static_cast<int>(result.reads.size())};
  const Node* map = part.prologue;
  if (map != nullptr && values[map->inputs[0]].extents == values[part.value].extents) {
    std::vector<Operand> operands;
    for (const ValueId input : map->inputs) operands.push_back(values[input]);
    source.prologue = match_affine(map->as<Map>()->expr, operands);
    if (source.prologue && source.prologue->residual) source.prologue.reset();
  }
  if (source.prologue) {
    result.reads.insert(result.reads.end(), map->inputs.begin(), map->inputs.end());
    result.absorbed.push_back(map);
  } else {
    result.reads.push_back(part.value);
  }
  result.neighbours.sources.push_back(source);
}

// The kernel runs any Map on a chunk of its input at a time, so the Map's result is never stored.
void take_prologue(const Node& map, const std::vector<Operand>& values, FusedConvolution& result) {
  std::vector<Operand> operands;
  for (const ValueId input : map.inputs) operands.push_back(values[input]);
  auto compiled = compile_map(map.as<Map>()->expr, operands, values[map.outputs[0]].extents);
  auto* program = std::get_if<MapProgram>(&compiled);
  if (program == nullptr || map.inputs.empty() || !map.epilogue.expr.empty()) return;
  result.neighbours.prologue = {std::move(*program), static_cast<int>(result.reads.size())};
  result.reads.insert(result.reads.end(), map.inputs.begin(), map.inputs.end());
  result.reads[0] = map.inputs[0];
  result.absorbed.push_back(&map);
}

bool take_statistics(const Graph& graph, const Node& reader, FusedConvolution& result) {
  const int channels = graph.type(reader.inputs[0]).rank() - 1;
  const auto* op = reader.as<NormCoefficients>();
  if (op == nullptr || op->norm.channel_axis != channels ||
      std::ssize(op->norm.axes) != channels - 1 || std::ranges::count(op->norm.axes, 0) > 0 ||
      graph.constant(reader.inputs[1]) == nullptr || graph.constant(reader.inputs[2]) == nullptr) {
    return false;
  }
  result.neighbours.statistics = {op->norm.group_size, op->norm.epsilon};
  result.reads.insert(result.reads.end(), reader.inputs.begin() + 1, reader.inputs.end());
  result.writes.insert(result.writes.end(), reader.outputs.begin(), reader.outputs.end());
  result.absorbed.push_back(&reader);
  return true;
}

}  // namespace

FusedConvolution fuse_neighbours(const Graph& graph, const Node& node, const Problem& problem,
                                 std::string tactic, const std::vector<Operand>& values,
                                 const fusion::Candidates& candidates) {
  const Fusions fusions = fusions_of(tactic);
  FusedConvolution result = {
      .tactic = std::move(tactic), .reads = node.reads(), .writes = node.outputs};
  const std::optional<AffineForm> epilogue =
      match_affine(problem.epilogue, problem.epilogue_inputs());
  if (!epilogue) return result;
  if (const Node* transpose = candidates.channels_first(node);
      transpose != nullptr && fusions.channels_first && !epilogue->residual &&
      DenseShape::of(problem)->item_voxels() >= kLeastTransposedVoxels) {
    result.neighbours.is_channels_first = true;
    result.writes = transpose->outputs;
    result.absorbed.push_back(transpose);
  }
  if (fusions.pointwise_prologue && is_pointwise(node.as<Conv>()->window) &&
      problem.outputs[0].count() >= kLeastPrologueVoxels * problem.outputs[0].extents.back()) {
    const fusion::Sources sources = candidates.sources(node);
    if (sources.concat == nullptr && sources.parts[0].prologue != nullptr)
      take_prologue(*sources.parts[0].prologue, values, result);
  }
  if (fusions.sources) {
    const fusion::Sources sources = candidates.sources(node);
    if (sources.concat != nullptr) result.absorbed.push_back(sources.concat);
    for (const fusion::Source& part : sources.parts) {
      if (values[part.value].count() > 0) take_source(part, values, result);
    }
    result.reads[0] = result.reads[result.neighbours.sources[0].read];
  }
  for (const Node* reader : candidates.statistics(node)) {
    if (fusions.statistics && take_statistics(graph, *reader, result)) break;
  }
  return result;
}

void take_means(const Graph& graph, const Node& node, const Problem& problem,
                const fusion::Candidates& candidates, FusedConvolution& fused) {
  const auto epilogue = match_affine(problem.epilogue, problem.epilogue_inputs());
  if (!epilogue || epilogue->residual) return;
  std::vector<int> spatial(graph.type(node.outputs[0]).rank() - 2);
  std::iota(spatial.begin(), spatial.end(), 1);
  for (const Node* reader : candidates.statistics(node)) {
    const auto* mean = reader->as<Reduce>();
    if (mean == nullptr || mean->axes != spatial || !reader->epilogue.expr.empty()) continue;
    fused.depthwise->takes_means = true;
    fused.writes.push_back(reader->outputs[0]);
    fused.absorbed.push_back(reader);
    return;
  }
}

FusedConvolution fuse_levels(const Graph& graph, const Node& node, const Problem& problem,
                             const fusion::Candidates& candidates) {
  const ValueId centred = node.inputs[0];
  FusedConvolution result = {.tactic = "int8",
                             .reads = node.reads(),
                             .writes = node.outputs,
                             .levels = centred_levels(graph, graph.producer(centred))};
  result.reads[0] = result.levels->value;
  const auto reads_only_levels = [&](NodeId id) {
    const Node& reader = graph.nodes()[id];
    return is_integer_convolution(reader) && reader.inputs[0] == centred &&
           std::ranges::count(reader.reads(), centred) == 1;
  };
  if (std::ranges::all_of(candidates.readers(centred), reads_only_levels) &&
      std::ranges::count(graph.outputs(), centred) == 0)
    result.absorbed.push_back(&graph.producer(centred));
  for (const Node* reader : candidates.statistics(node)) {
    if (can_measure_integers(problem) && take_statistics(graph, *reader, result)) break;
  }
  return result;
}

std::optional<FusedConvolution> fuse_resize(const Graph& graph, const Node& node,
                                            const Problem& problem,
                                            const fusion::Candidates& candidates) {
  const Operand& output = problem.outputs[0];
  const auto& axes = node.as<Resize>()->axes;
  const bool keeps_voxels_whole =
      !axes.empty() && axes.back().axis > 0 && axes.back().axis + 1 < std::ssize(output.extents);
  if (!keeps_voxels_whole || problem.inputs[0].type != DType::kF32 ||
      problem.inputs[0].count() == 0 || output.count() == 0 ||
      output.extents.back() < simd::widths().lanes)
    return std::nullopt;
  if (!problem.epilogue.empty() &&
      std::holds_alternative<Declined>(
          compile_map(problem.epilogue, problem.epilogue_inputs(), output.extents)))
    return std::nullopt;
  FusedConvolution result = {.tactic = "resize", .reads = node.reads(), .writes = node.outputs};
  for (const Node* reader : candidates.statistics(node)) {
    if (take_statistics(graph, *reader, result)) return result;
  }
  return std::nullopt;
}

}  // namespace cuboid::cpu
