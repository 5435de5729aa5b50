#include "cuda/compile/tactics/conv/conv_families.hpp"

#include "cuda/compile/tactics/conv/conv_forms.hpp"
#include "cuda/compile/tactics/reduce/pool.hpp"

namespace cuboid::cuda {
namespace {

void offer_tensor_cores(const Setting& setting, const ConvProblem& problem, Tactics& tactics) {
  if (!problem.pools_planes) offer_mma(setting, problem, tactics);
  if (!setting.device.is_hopper() || !problem.is_16_bit()) return;
  if (!problem.constant_weights || problem.is_transposed || problem.groups > 1 ||
      problem.geometry.rank() > 3) {
    tactics.declined.emplace_back("wgmma takes constant weights, one group and up to three axes");
    return;
  }
  if (!problem.pools_planes) offer_wgmma(setting, problem, tactics);
  offer_marching(setting, problem, tactics);
}

ConvProblem plainest_form(const ConvProblem& problem) {
  const ConvProblem joined = with_groups_joined(problem).value_or(problem);
  return with_phases_interleaved(joined).value_or(joined);
}

void offer_tensor_cores_on_each_form(const Setting& setting, const ConvProblem& plain,
                                     Tactics& tactics) {
  if (plain.precision == Precision::kFp32) return;
  offer_tensor_cores(setting, with_space_to_depth(setting, plain, false).value_or(plain), tactics);
  if (const auto unfolded = with_space_to_depth(setting, plain, true))
    offer_tensor_cores(setting, *unfolded, tactics);
}

void append(const Tactic& last, Tactics& tactics) {
  for (Tactic& tactic : tactics.offered) {
    tactic.kernels.insert(tactic.kernels.end(), last.kernels.begin(), last.kernels.end());
    tactic.estimate_us += last.estimate_us;
  }
}

bool can_pool_planes(const ConvProblem& problem) {
  const std::vector<View>& operands = problem.output.fused.operands;
  return is_half(problem.output.target.type) && problem.geometry.window[1].dilation == 1 &&
         problem.geometry.window[2].dilation == 1 &&
         std::all_of(operands.begin(), operands.end(),
                     [](const View& view) { return is_fixed_from(view, 0); });
}

}  // namespace

Tactics conv_tactics(const Setting& setting, const ConvProblem& problem) {
  Tactics tactics;
  const ConvProblem plain = plainest_form(problem);
  offer_tensor_cores_on_each_form(setting, plain, tactics);
  if (tactics.offered.empty()) offer_portable(setting, plain, tactics);
  offer_depthwise(setting, problem, tactics);
  if (setting.device.is_hopper() && problem.is_16_bit() && problem.geometry.rank() == 3) {
    if (const auto grouped = with_groups_in_steps(problem))
      offer_marching(setting, *grouped, tactics);
  }
  return tactics;
}

Tactics conv_pool_tactics(const Setting& setting, const ConvProblem& problem, const Pool& pool,
                          const View& pooled) {
  const View& whole = problem.output.target;
  Tactics tactics = conv_tactics(setting, problem);
  append(best_by_rule(pool_tactics(setting, pool, whole, {.target = pooled})), tactics);
  if (!can_pool_planes(problem)) return tactics;

  Pool rest = pool;
  std::fill(rest.window.end() - 2, rest.window.end(), WindowAxis{});
  Shape planes = pooled.shape;
  std::copy(whole.shape.begin(), whole.shape.end() - 3, planes.begin());
  ConvProblem pooling = problem;
  pooling.pools_planes = true;
  pooling.form += "pooling ";
  pooling.output.target =
      is_pointwise(rest.window) ? pooled : setting.workspace.padded(whole.type, planes);
  Tactics fused;
  offer_tensor_cores_on_each_form(setting, plainest_form(pooling), fused);
  if (!is_pointwise(rest.window))
    append(best_by_rule(pool_tactics(setting, rest, pooling.output.target, {.target = pooled})),
           fused);
  tactics.offered.insert(tactics.offered.end(), fused.offered.begin(), fused.offered.end());
  return tactics;
}

}  // namespace cuboid::cuda
