#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "cuda/exec/plan.hpp"
#include "cuda/exec/schedule.hpp"

namespace cuboid::cuda {

// The signature's symbols, then the plan's own; each step is at its first.
std::vector<int64_t> plan_symbols(std::vector<int64_t> symbols, int64_t multiprocessors);

// Whether the repeats lie within the launches and within each other, in order.
bool has_sound_repeats(const Plan& plan);

// Orders the launches as Repeat promises, keeping every order that they had.
void chain_repeats(Plan& plan);

// Takes one run of a launch, and the earlier runs that it directly follows, counted from 0.
using LaunchVisitor = std::function<void(const Launch& launch, std::span<const int64_t> symbols,
                                         std::vector<int> parents)>;

// Visits the launches in order, those of a repeat once for each step. Fails on too many.
// `symbols` are from plan_symbols().
void for_each_run(const Plan& plan, const Schedule& schedule, std::span<const int64_t> symbols,
                  const LaunchVisitor& visit);

}  // namespace cuboid::cuda
