#pragma once

#include <vector>

#include "cuda/exec/plan.hpp"
#include "runtime/states.hpp"

// How a plan keeps its graph's states, which is stored beside it.
namespace cuboid::cuda {

StoredPlan encode_plan(const Plan& plan, const std::vector<StateSize>& states);
// Fails unless there is one for each of the signature's states.
std::vector<StateSize> decode_state_sizes(const StoredPlan& stored, const Signature& signature);

}  // namespace cuboid::cuda
