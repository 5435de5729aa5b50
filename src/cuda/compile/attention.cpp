#include "cuda/compile/attention.hpp"

#include "cuda/compile/tactics/attention/attention_problem.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "ir/op_traits.hpp"

namespace cuboid::cuda {
namespace {

// Up to here the decomposition is offered too, for the tuner to time and to check the others with.
constexpr int64_t kMostTriedScores = int64_t{1} << 26;

Graph decomposition_with_numerics(const Graph& graph, const Node& attention,
                                  const AttentionProblem& problem) {
  Graph body = decomposition_of(graph, attention);
  for (NodeId id = 0; id < std::ssize(body.nodes()); ++id) {
    const Node& node = body.nodes()[id];
    DType stored = problem.arithmetic.operands;
    if (node.as<Input>() != nullptr) {
      stored = problem.inputs[id].type;
    } else if (has_role(node, kView)) {
      stored = body.stored_type(node.inputs[0]);
    } else if (node.outputs == body.outputs()) {
      stored = problem.output.target.type;
    } else if (node.as<MatMul>() != nullptr) {
      stored = DType::kF32;  // the scores, which a mask may put beyond 16 bits
    }
    body.set_numerics(id, {problem.arithmetic, {stored}});
  }
  return body;
}

// The layers of the decomposition, each with the tactic that its estimate prefers.
Tactic stored_scores(const Graph& graph, const Node& node, const AttentionProblem& problem,
                     const Setting& setting) {
  const BodyPorts ports{
      .inputs = problem.inputs, .outputs = {problem.output.target}, .origin = node.origin};
  Tactic all{.name = "stored scores", .family = "stored scores"};
  const Rates& rates = setting.device.rates;
  for (const LoweredLayer& layer :
       lower_body(decomposition_with_numerics(graph, node, problem), setting, ports)) {
    const Tactic& best = best_by_rule(layer.tactics);
    const auto bytes = static_cast<double>(setting.typical(layer.description.bytes));
    all.kernels.insert(all.kernels.end(), best.kernels.begin(), best.kernels.end());
    all.estimate_us += std::max(best.estimate_us, rates.launch_us + (bytes / rates.bytes_per_us));
  }
  return all;
}

// At a size that has queries but no keys, zeros are written in the last kernel's place.
void allow_no_keys(const AttentionProblem& problem, Kernels& kernels) {
  const Dim has_keys = min(problem.keys(), 1);
  if (has_keys == 1 || problem.keys() == problem.queries()) return;
  kernels.back().launch.blocks = kernels.back().launch.blocks * has_keys;
  Expr zero;
  zero.real(0, DType::kF32);
  kernels.push_back(map_kernel(zero, {}, problem.output.target));
  kernels.back().launch.blocks = kernels.back().launch.blocks * (1 - has_keys);
}

Tactics fused_tactics(const Setting& setting, const AttentionProblem& problem) {
  Tactics all;
  if (problem.keys() == 0) return all;
  if (problem.arithmetic.is_reduced() && setting.device.has_mma(problem.arithmetic.operands))
    all = tensor_core_tactics(setting, problem);
  if (all.offered.empty() || setting.device.features.may_lack_tensor_cores)
    all.offered.insert(all.offered.begin(), attention_portable_tactic(setting, problem));
  for (Tactic& tactic : all.offered) allow_no_keys(problem, tactic.kernels);
  return all;
}

}  // namespace

LoweredLayer lower_attention(const Graph& graph, const Node& node, std::vector<View> inputs,
                             const View& target, const Setting& setting) {
  AttentionProblem problem{.op = *node.as<Attention>(),
                           .inputs = std::move(inputs),
                           .arithmetic = node.numerics.products,
                           .output = {.target = target}};
  Dim bytes = element_count(target.shape) * size_bytes(target.type);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    problem.constants.push_back(graph.constant(node.inputs[i]));
    bytes = bytes + (element_count(problem.inputs[i].shape) * size_bytes(problem.inputs[i].type));
  }
  const Dim scores = element_count(problem.scores());
  Tactics tactics = fused_tactics(setting, problem);
  if (tactics.offered.empty() || scores.upper_bound().value_or(INT64_MAX) <= kMostTriedScores)
    tactics.offered.insert(tactics.offered.begin(), stored_scores(graph, node, problem, setting));
  const Dim flops = scores * (problem.inputs[0].channels() + target.channels()) * 2;
  return {{.flops = flops, .bytes = bytes}, std::move(tactics), {target}};
}

}  // namespace cuboid::cuda
