#pragma once

#include "cuda/compile/lowering.hpp"

// Decides the rewrites that a lowering offers. A layer that is dropped has null for its tactic.
namespace cuboid::cuda {

// Of its best tactic, or of moving its bytes if that has no estimate.
double estimate_us(const LoweredLayer& layer, const Setting& setting);

// Whether a layer runs, given which rewrites are taken.
bool runs_under(const LoweredLayer& layer, const std::function<bool(int)>& is_taken);

// Takes each rewrite that lowers the sum of the times. Only layers with conditions need one.
void drop_slower_layers(const std::vector<LoweredLayer>& layers,
                        const std::vector<double>& times_us, std::vector<const Tactic*>& chosen);

// A tactic for each layer, when nothing is timed.
std::vector<const Tactic*> choose_by_rule(const std::vector<LoweredLayer>& layers,
                                          const Setting& setting);

}  // namespace cuboid::cuda
