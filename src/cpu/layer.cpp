#include "cpu/layer.hpp"

#include <algorithm>

#include "cpu/attention/attention.hpp"
#include "cpu/backend.hpp"
#include "cpu/held_levels.hpp"
#include "cpu/integers.hpp"
#include "cpu/kernels/depthwise.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/machine.hpp"
#include "cpu/neighbours.hpp"
#include "cpu/parallel.hpp"
#include "cpu/scan.hpp"
#include "cpu/tactics.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::cpu {
namespace {

// Larger values are computed in each run, so that their memory can be used again.
constexpr int64_t kMaxKnownElements = 1 << 16;

std::vector<Operand> operands_of(const Schedule& schedule, const std::vector<ValueId>& values) {
  std::vector<Operand> operands;
  for (const ValueId value : values) operands.push_back(schedule.values[value]);
  return operands;
}

bool is_decided_by_shape(const Schedule& schedule, const Node& node) {
  if (node.as<Scan>() != nullptr || node.as<Plugin>() != nullptr)
    return false;  // small operands say nothing of its work
  const auto is_small = [&](ValueId value) {
    return schedule.values[value].count() <= kMaxKnownElements;
  };
  const std::vector<ValueId> reads = node.reads();
  return reads.empty() ||
         (is_small(node.outputs[0]) && std::all_of(reads.begin(), reads.end(), [&](ValueId value) {
            return schedule.known[value] && is_small(value);
          }));
}

void evaluate_now(const Graph& graph, const Node& node, std::span<const int64_t> symbols,
                  Schedule& schedule) {
  if (const auto* constant = node.as<Constant>()) {
    schedule.known[node.outputs[0]] = constant->value;
    return;
  }
  std::vector<Tensor> operands;
  for (const ValueId value : node.reads()) operands.push_back(*schedule.known[value]);
  std::vector<Tensor> results = reference::evaluate_node(graph, node, operands, symbols);
  for (size_t i = 0; i < results.size(); ++i)
    schedule.known[node.outputs[i]] = std::move(results[i]);
}

Problem problem_of(const Model& model, const Node& node, std::span<const int64_t> symbols,
                   const Schedule& schedule) {
  return {.op = &node.op,
          .inputs = operands_of(schedule, node.inputs),
          .outputs = operands_of(schedule, node.outputs),
          .epilogue = node.epilogue.expr,
          .epilogue_operands = operands_of(schedule, node.epilogue.operands),
          .symbols = symbols,
          .threads = model.options.threads,
          .weights = &model.weights,
          .network_multiplications = schedule.multiplications,
          .allows_bf16 = model.options.allows_bf16 &&
                         node.origin.precision.value_or(Precision::kBf16) == Precision::kBf16 &&
                         multiplies_bf16()};
}

using Convolutions = std::map<const Node*, FusedConvolution>;

// The Map before such a node is not run, unless something else reads it too.
std::optional<HeldLevels> levels_read_by(const Graph& graph, const Node& node,
                                         const Schedule& schedule) {
  if (node.inputs.empty() || schedule.values[node.inputs[0]].count() == 0) return std::nullopt;
  return held_levels(graph, node);
}

// Lets a depthwise convolution compute the pointwise one before it. Returns that, if so.
const Node* take_expansion(const Model& model, const Node& node, const Problem& depthwise,
                           const Schedule& schedule, const fusion::Candidates& candidates,
                           FusedConvolution& fused) {
  const Node& producer = model.graph.producer(node.inputs[0]);
  const auto* conv = producer.as<Conv>();
  if (!candidates.has_one_use(node.inputs[0]) || conv == nullptr || !is_pointwise(conv->window) ||
      is_integer_convolution(producer))
    return nullptr;
  const Problem pointwise = problem_of(model, producer, depthwise.symbols, schedule);
  std::optional<AffineForm> epilogue =
      match_affine(pointwise.epilogue, pointwise.epilogue_inputs());
  if (!DenseShape::of(pointwise) || pointwise.inputs[0].count() == 0 || !epilogue ||
      epilogue->residual || !gains_by_expansion(depthwise, pointwise.inputs[0].extents.back()))
    return nullptr;
  fused.tactic += ", after its expansion";
  fused.absorbed.push_back(&producer);
  fused.depthwise->expansion.emplace(pointwise, std::move(*epilogue),
                                     static_cast<int>(fused.reads.size()));
  std::ranges::copy(producer.reads(), std::back_inserter(fused.reads));
  fused.reads[0] = producer.inputs[0];
  return &producer;
}

Convolutions plan_convolutions(const Model& model, std::span<const int64_t> symbols,
                               const Schedule& schedule, const fusion::Candidates& candidates) {
  const ProgramOptions& options = model.options;
  Convolutions planned;
  for (const Node& node : model.graph.nodes()) {
    if (node.as<Conv>() == nullptr && node.as<Resize>() == nullptr) continue;
    const Problem problem = problem_of(model, node, symbols, schedule);
    if (node.as<Resize>() != nullptr) {
      if (auto fused = fuse_resize(model.graph, node, problem, candidates))
        planned[&node] = std::move(*fused);
      continue;
    }
    if (is_integer_convolution(node)) {
      planned[&node] = fuse_levels(model.graph, node, problem, candidates);
      continue;
    }
    if (is_staged_depthwise(model.graph, node) && problem.inputs[0].count() > 0 &&
        problem.outputs[0].count() > 0 && !levels_read_by(model.graph, node, schedule)) {
      FusedConvolution fused = {.tactic = "sliding",
                                .reads = node.reads(),
                                .writes = node.outputs,
                                .depthwise = DepthwiseNeighbours()};
      planned.erase(take_expansion(model, node, problem, schedule, candidates, fused));
      take_means(model.graph, node, problem, candidates, fused);
      if (!fused.absorbed.empty()) {
        planned[&node] = std::move(fused);
        continue;
      }
    }
    std::string tactic = model.tuner.tactic_for(problem, options.excluded_tactics);
    if (tactic.empty()) continue;
    if (!options.forced_tactic.empty() && make_named(options.forced_tactic, problem))
      tactic = options.forced_tactic;
    planned[&node] =
        fuse_neighbours(model.graph, node, problem, tactic, schedule.values, candidates);
  }
  return planned;
}

// Whether the layer reads or gives levels, and so needs no choice of tactic.
bool make_level_kernel(const Graph& graph, const Schedule& schedule, const Problem& problem,
                       Layer& layer) {
  const Node& node = *layer.node;
  const std::optional<HeldLevels> held = levels_read_by(graph, node, schedule);
  const auto is_level = [](const Operand& operand) { return size_bytes(operand.type) == 1; };
  const bool is_depthwise = is_staged_depthwise(graph, node);
  if (!held && !(is_depthwise && std::ranges::any_of(problem.epilogue_inputs(), is_level)))
    return false;
  if (held) layer.reads[0] = held->value;
  if (is_depthwise) {
    layer.kernel =
        make_staged_depthwise(problem, held ? std::optional(held->dequantiser) : std::nullopt);
    layer.tactic = "sliding";
  } else {
    layer.kernel = make_level_statistics(problem, held->dequantiser);
    layer.tactic = node.as<Reduce>() != nullptr ? "reduce" : "moments";
  }
  return true;
}

Layer make_layer(const Model& model, const Node& node, std::span<const int64_t> symbols,
                 const Schedule& schedule, const FusedConvolution* fused) {
  Problem problem = problem_of(model, node, symbols, schedule);
  Layer layer{.node = &node, .reads = node.reads(), .writes = node.outputs, .origin = node.origin};
  if (fused != nullptr) {
    problem.neighbours = &fused->neighbours;
    layer.reads = fused->reads;
    layer.writes = fused->writes;
    for (const Node* absorbed : fused->absorbed) layer.origin.merge(absorbed->origin);
  }
  if (node.as<Scan>() != nullptr) {
    Choice choice = make_scan(model, problem);
    layer.kernel = std::move(choice.kernel);
    layer.tactic = choice.description;
    return layer;
  }
  if (node.as<Plugin>() != nullptr) {
    layer.kernel = make_plugin(problem);
    layer.tactic = "plugin";
    return layer;
  }
  if (problem.outputs[0].count() == 0) {
    layer.tactic = "empty";
    return layer;
  }
  if (fused != nullptr && fused->levels) {
    problem.inputs[0] = schedule.values[fused->levels->value];
    layer.kernel = make_integer_convolution(problem, fused->levels->zero_point);
    layer.tactic = fused->tactic + layer.kernel->traits().detail;
    return layer;
  }
  if (problem.epilogue.empty()) layer.view_offset_bytes = view_offset_bytes(problem);
  if (layer.view_offset_bytes) {
    layer.tactic = "view";
    return layer;
  }
  if (fused != nullptr && fused->depthwise) {
    layer.kernel = make_fused_depthwise(problem, *fused->depthwise);
    layer.tactic = fused->tactic;
  } else if (!make_level_kernel(model.graph, schedule, problem, layer)) {
    expect(problem.epilogue.empty() ||
               (problem.inputs[0].type == DType::kF32 && problem.outputs[0].type == DType::kF32),
           "an epilogue takes and gives float32");
    Choice choice = choose_kernel(problem, model.options.excluded_tactics,
                                  fused != nullptr ? fused->tactic : "");
    layer.kernel = std::move(choice.kernel);
    layer.tactic = choice.description;
  }
  if (!problem.epilogue.empty() && !layer.kernel->traits().applies_epilogue) {
    const Op map = Map{problem.epilogue};
    Choice choice = choose_kernel({.op = &map,
                                   .inputs = problem.epilogue_inputs(),
                                   .outputs = problem.outputs,
                                   .threads = problem.threads},
                                  model.options.excluded_tactics);
    layer.epilogue = std::move(choice.kernel);
    layer.tactic += ", then " + choice.description;
  }
  return layer;
}

Layer make_attention_layer(const Problem& problem, const Node& node, const Addressing& addressing) {
  return {.node = &node,
          .reads = addressing.reads(node),
          .writes = {addressing.output.within},
          .origin = node.origin,
          .tactic = "attention",
          .kernel = make_attention(problem, addressing)};
}

std::string types_text(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<std::string> parts;
  for (const ValueId value : values) {
    const TensorType& type = graph.type(value);
    parts.push_back((type.element == DType::kF32 ? "" : std::string(name_of(type.element))) +
                    to_text(type.shape, graph.signature().symbols));
  }
  return join(parts, ", ");
}

}  // namespace

int64_t Layer::scratch_bytes() const {
  return std::max(kernel ? kernel->traits().scratch_bytes : 0,
                  epilogue ? epilogue->traits().scratch_bytes : 0);
}

void fail_in(const Node& node, const Error& error) {
  fail(error.kind(), "node \"{}\" ({}): {}", node.origin.to_text(), name_of(node.op), error.what());
}

Schedule make_schedule(const Model& model, std::span<const int64_t> symbols,
                       const std::function<void(ValueId)>& on_packed) {
  const Graph& graph = model.graph;
  Schedule schedule;
  schedule.known.resize(graph.value_count());
  int64_t largest_bytes = 0;
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    schedule.values.push_back(
        {graph.type(value).element, evaluate(graph.shape(value), symbols), graph.constant(value)});
    largest_bytes = std::max(largest_bytes, schedule.values.back().bytes());
  }
  // Before any kernel makes tables that grow with its tensors.
  require_memory(static_cast<double>(largest_bytes), "the largest tensor at this input size");

  for (const Node& node : graph.nodes()) {
    if (node.as<Conv>() == nullptr) continue;
    if (const auto shape = DenseShape::of(problem_of(model, node, symbols, schedule)))
      schedule.multiplications += shape->multiplications();
  }

  const ThreadScope scope(model.options.threads);
  const fusion::Candidates candidates(graph);
  const Convolutions convolutions = plan_convolutions(model, symbols, schedule, candidates);
  std::vector<bool> is_absorbed(graph.nodes().size());
  for (const auto& [node, fused] : convolutions) {
    for (const Node* absorbed : fused.absorbed) is_absorbed[absorbed - graph.nodes().data()] = true;
  }
  for (const Node& node : graph.nodes()) {
    if (levels_read_by(graph, node, schedule) && candidates.has_one_use(node.inputs[0]))
      is_absorbed[graph.producer_id(node.inputs[0])] = true;
  }
  const auto attentions = plan_addressing(graph, schedule.values, symbols, candidates, is_absorbed);
  for (const Node& node : graph.nodes()) {
    if (node.as<Input>() != nullptr || is_absorbed[&node - graph.nodes().data()]) continue;
    try {
      const auto planned = convolutions.find(&node);
      if (const auto attention = attentions.find(&node); attention != attentions.end()) {
        schedule.layers.push_back(make_attention_layer(problem_of(model, node, symbols, schedule),
                                                       node, attention->second));
      } else if (planned == convolutions.end() && is_decided_by_shape(schedule, node)) {
        evaluate_now(graph, node, symbols, schedule);
        continue;
      } else {
        schedule.layers.push_back(
            make_layer(model, node, symbols, schedule,
                       planned == convolutions.end() ? nullptr : &planned->second));
      }
      if (node.inputs.empty()) continue;
      const ValueId weights = node.inputs.back();
      if (on_packed && graph.constant(weights) != nullptr &&
          model.weights.holds(*graph.constant(weights)) && candidates.has_one_use(weights)) {
        schedule.known[weights]->drop_elements();
        on_packed(weights);
      }
    } catch (const Error& error) {
      fail_in(node, error);
    }
  }
  return schedule;
}

LayerReport describe(const Graph& graph, const Layer& layer) {
  const Node& node = *layer.node;
  std::string op = to_text(node.op, graph.signature().symbols);
  if (!node.epilogue.expr.empty()) op += " then " + node.epilogue.expr.to_text();
  return {.nodes = layer.origin.to_text(),
          .op = text("{} {} -> {}", op, types_text(graph, node.inputs),
                     types_text(graph, node.outputs)),
          .tactic = layer.tactic};
}

void count_work(const Schedule& schedule, const Layer& layer, LayerReport& report) {
  if (layer.kernel == nullptr) return;
  const Node& node = *layer.node;
  report.flops = layer.kernel->traits().inner_flops;
  for (const std::vector<ValueId>* values : {&layer.reads, &layer.writes}) {
    for (const ValueId value : *values) {
      report.bytes += static_cast<double>(schedule.values[value].bytes());
    }
  }
  const auto count = [&](ValueId value) {
    return static_cast<double>(schedule.values[value].count());
  };
  const auto channels = [&](ValueId value) {
    return static_cast<double>(std::max<int64_t>(schedule.values[value].extents.back(), 1));
  };
  if (node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr) {
    // Every weight is used once for each voxel from which a window hangs.
    const ValueId anchors = node.as<Conv>() != nullptr ? node.outputs[0] : node.inputs[0];
    report.flops = 2 * count(node.inputs[1]) * count(anchors) / channels(anchors);
  } else if (node.as<MatMul>() != nullptr) {
    report.flops = 2 * count(node.outputs[0]) * channels(node.inputs[0]);
  }
}

}  // namespace cuboid::cpu
