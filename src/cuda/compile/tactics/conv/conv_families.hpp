#pragma once

#include "cuda/compile/tactics/conv/conv_problem.hpp"

// Each family adds its most promising tactics for a problem, or says why it has none.
namespace cuboid::cuda {

void offer_portable(const Setting& setting, const ConvProblem& problem, Tactics& tactics);
void offer_mma(const Setting& setting, const ConvProblem& problem, Tactics& tactics);
void offer_wgmma(const Setting& setting, const ConvProblem& problem, Tactics& tactics);
void offer_marching(const Setting& setting, const ConvProblem& problem, Tactics& tactics);
void offer_depthwise(const Setting& setting, const ConvProblem& problem, Tactics& tactics);

// All families, on the problem and on the other forms that it can take.
Tactics conv_tactics(const Setting& setting, const ConvProblem& problem);

// The same, followed by a max pool that halves each plane, into `pooled`.
Tactics conv_pool_tactics(const Setting& setting, const ConvProblem& problem, const Pool& pool,
                          const View& pooled);

}  // namespace cuboid::cuda
