#pragma once

#include "cuda/compile/tactics/conv/conv_problem.hpp"

namespace cuboid::cuda {

// A family's most promising tactics for a problem, or why it has none. It gives no reason where it
// is not meant for the GPU, the precision or the kind of layer.
struct Offer {
  std::vector<Tactic> tactics;
  std::string declined;
};

Offer offer_mma(const Setting& setting, const ConvProblem& problem);
Offer offer_staged(const Setting& setting, const ConvProblem& problem);
Offer offer_halo(const Setting& setting, const ConvProblem& problem);
Offer offer_sweep(const Setting& setting, const ConvProblem& problem);
Offer offer_wgmma(const Setting& setting, const ConvProblem& problem);
Offer offer_marching(const Setting& setting, const ConvProblem& problem);
Offer offer_stem(const Setting& setting, const ConvProblem& problem);
Offer offer_portable(const Setting& setting, const ConvProblem& problem);
Offer offer_depthwise(const Setting& setting, const ConvProblem& problem);

// The tactics of the `count` schedules with the lowest estimates.
template <typename Schedule>
Offer offer_best(const Setting& setting, const ConvProblem& problem,
                 std::vector<Schedule> schedules, size_t count,
                 Tactic (*tactic_of)(const Setting&, const ConvProblem&, const Schedule&)) {
  keep_best(schedules, count);
  Offer offer;
  for (const Schedule& schedule : schedules)
    offer.tactics.push_back(tactic_of(setting, problem, schedule));
  return offer;
}

// Adds the launches of `last`, and its estimate, to each tactic.
void append(const Tactic& last, Tactics& tactics);

// All families, on the problem and on the other forms that it can take.
Tactics conv_tactics(const Setting& setting, const ConvProblem& problem);

// The same, followed by a norm of each row. With `is_kept`, others read the rows before it too.
Tactics conv_norm_tactics(const Setting& setting, const ConvProblem& problem,
                          const NormedRows& normed, bool is_kept);

// The same, followed by a max pool that halves each plane, into `pooled`.
Tactics conv_pool_tactics(const Setting& setting, const ConvProblem& problem, const Pool& pool,
                          const View& pooled);

}  // namespace cuboid::cuda
