#include "cuda/build/tactics/conv_families.hpp"

#include "cuda/build/tactics/conv_forms.hpp"

namespace cuboid::cuda {
namespace {

void offer_tensor_cores(const Setting& setting, const ConvProblem& problem, Tactics& tactics) {
  offer_mma(setting, problem, tactics);
  if (!setting.device.is_hopper() || !problem.is_16_bit()) return;
  if (!problem.constant_weights || problem.is_transposed || problem.groups > 1 ||
      problem.geometry.rank() > 3) {
    tactics.declined.emplace_back("wgmma takes constant weights, one group and up to three axes");
    return;
  }
  offer_wgmma(setting, problem, tactics);
  offer_marching(setting, problem, tactics);
}

}  // namespace

Tactics conv_tactics(const Setting& setting, const ConvProblem& problem) {
  Tactics tactics;
  const ConvProblem joined = with_groups_joined(problem).value_or(problem);
  const ConvProblem plain = with_phases_interleaved(joined).value_or(joined);
  if (problem.precision != Precision::kFp32) {
    const auto blocked = with_space_to_depth(setting, plain, false);
    offer_tensor_cores(setting, blocked.value_or(plain), tactics);
    if (const auto unfolded = with_space_to_depth(setting, plain, true)) {
      offer_tensor_cores(setting, *unfolded, tactics);
    }
  }
  if (tactics.offered.empty()) offer_portable(setting, plain, tactics);
  offer_depthwise(setting, problem, tactics);
  return tactics;
}

}  // namespace cuboid::cuda
