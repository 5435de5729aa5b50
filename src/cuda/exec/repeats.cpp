#include "cuda/exec/repeats.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"

namespace cuboid::cuda {
namespace {

// Each run is a node of a CUDA graph, and takes host memory and time to bind.
constexpr int kMostRuns = 1 << 20;

class Expansion {
 public:
  Expansion(const Plan& plan, const Schedule& schedule, std::span<const int64_t> symbols,
            const LaunchVisitor& visit)
      : plan_(plan),
        schedule_(schedule),
        visit_(visit),
        symbols_(symbols.begin(), symbols.end()),
        latest_runs_(plan.launches.size()) {}

  // `repeats` holds at least those inside the range, and none around it.
  void add_range(int first, int end, std::span<const Repeat> repeats, size_t step_symbol) {
    for (int launch = first; launch < end;) {
      while (!repeats.empty() && repeats[0].first < launch) repeats = repeats.subspan(1);
      if (repeats.empty() || repeats[0].first != launch) {
        add_run(launch++);
        continue;
      }
      const int64_t steps = repeats[0].steps.evaluate(symbols_);
      if (steps > (kMostRuns - run_count_) / (repeats[0].end - launch)) {
        fail(ErrorKind::kUnsupported,
             "node {}: {} steps take more than {} launches on the GPU; run the sequence in parts, "
             "or use --device cpu",
             plan_.layers[plan_.launches[launch].layer].nodes, steps, kMostRuns);
      }
      for (int64_t step = 1; step <= steps; ++step) {
        symbols_[step_symbol] = step;
        starts_again_ |= step > 1;
        add_range(launch, repeats[0].end, repeats.subspan(1), step_symbol + 1);
      }
      launch = repeats[0].end;
    }
  }

 private:
  void add_run(int launch) {
    std::vector<int> parents;
    for (const int parent : schedule_.parents(launch)) parents.push_back(latest_runs_[parent]);
    if (starts_again_) parents = {run_count_ - 1};
    starts_again_ = false;
    latest_runs_[launch] = run_count_++;
    visit_(plan_.launches[launch], symbols_, std::move(parents));
  }

  const Plan& plan_;
  const Schedule& schedule_;
  const LaunchVisitor& visit_;
  std::vector<int64_t> symbols_;
  std::vector<int> latest_runs_;  // by launch
  int run_count_ = 0;
  bool starts_again_ = false;
};

}  // namespace

std::vector<int64_t> plan_symbols(std::vector<int64_t> symbols, int64_t multiprocessors) {
  symbols.resize(symbols.size() + kStepSymbols, 1);
  symbols.push_back(multiprocessors);
  return symbols;
}

bool has_sound_repeats(const Plan& plan) {
  std::vector<int> open_ends = {static_cast<int>(plan.launches.size())};
  int earliest = 0;
  for (const Repeat& repeat : plan.repeats) {
    if (repeat.first < earliest || repeat.first >= repeat.end) return false;
    while (open_ends.size() > 1 && open_ends.back() <= repeat.first) open_ends.pop_back();
    if (repeat.end > open_ends.back() || open_ends.size() > kStepSymbols) return false;
    open_ends.push_back(repeat.end);
    earliest = repeat.first;
  }
  return true;
}

void chain_repeats(Plan& plan) {
  int done = 0;
  for (const auto& [first, end, steps] : plan.repeats) {
    if (first < done) continue;  // inside one that is a chain already
    done = end;
    std::set<int> before;
    for (int i = first; i < end; ++i) {
      before.insert(plan.launches[i].after.begin(), plan.launches[i].after.end());
      plan.launches[i].after = {i - 1};
    }
    plan.launches[first].after.assign(before.begin(), before.lower_bound(first));
    for (Launch& later : std::span(plan.launches).subspan(end)) {
      for (int& earlier : later.after) {
        if (earlier >= first && earlier < end) earlier = end - 1;
      }
      later.after.erase(std::unique(later.after.begin(), later.after.end()), later.after.end());
    }
  }
}

void for_each_run(const Plan& plan, const Schedule& schedule, std::span<const int64_t> symbols,
                  const LaunchVisitor& visit) {
  Expansion(plan, schedule, symbols, visit)
      .add_range(0, static_cast<int>(plan.launches.size()), plan.repeats,
                 symbols.size() - kPlanSymbols);
}

}  // namespace cuboid::cuda
