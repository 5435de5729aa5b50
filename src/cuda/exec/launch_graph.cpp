#include "cuda/exec/launch_graph.hpp"

#include <algorithm>

namespace cuboid::cuda {
namespace {

// Empty launches get no node, so their children follow their parents.
std::vector<int> real_parents(const std::vector<LaunchGraph::Step>& steps, int step) {
  std::vector<int> parents;
  for (const int parent : steps[step].parents) {
    if (steps[parent].launch->is_empty()) {
      parents.insert(parents.end(), steps[parent].parents.begin(), steps[parent].parents.end());
    } else {
      parents.push_back(parent);
    }
  }
  std::sort(parents.begin(), parents.end());
  parents.erase(std::unique(parents.begin(), parents.end()), parents.end());
  return parents;
}

double fastest_ms(Gpu& gpu, const std::vector<BoundLaunch*>& launches, int copies, int repeats) {
  std::vector<LaunchGraph::Step> steps;
  for (int copy = 0; copy < copies; ++copy) {
    for (BoundLaunch* launch : launches) {
      steps.push_back({.launch = launch});
      if (steps.size() > 1) steps.back().parents = {static_cast<int>(steps.size()) - 2};
    }
  }
  LaunchGraph graph(gpu, std::move(steps));
  graph.start(nullptr);
  const std::vector<double> times = gpu.time([&] { graph.start(nullptr); }, repeats);
  return *std::min_element(times.begin(), times.end()) / copies;
}

}  // namespace

LaunchGraph::LaunchGraph(Gpu& gpu, std::vector<Step> steps)
    : driver_(gpu.driver()), steps_(std::move(steps)), nodes_(steps_.size()) {
  const bool has_work = std::any_of(steps_.begin(), steps_.end(),
                                    [](const Step& step) { return !step.launch->is_empty(); });
  if (driver_.create_graph == nullptr || !has_work) return;
  Handle graph = nullptr;
  driver_.check(driver_.create_graph(&graph, 0), "creating a graph");
  graph_ = gpu.own(graph, driver_.destroy_graph);
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step& step = steps_[i];
    step.parents = real_parents(steps_, static_cast<int>(i));
    if (step.launch->is_empty()) continue;
    std::vector<Handle> parents;
    for (const int parent : step.parents) parents.push_back(nodes_[parent]);
    const bool starts_early = step.launch->waits_itself() && driver_.add_edges != nullptr;
    const KernelNodeParameters parameters = step.launch->node_parameters();
    driver_.check(
        driver_.add_kernel_node(&nodes_[i], graph, starts_early ? nullptr : parents.data(),
                                starts_early ? 0 : parents.size(), &parameters),
        "adding a kernel to a graph");
    if (!starts_early) continue;
    for (Handle parent : parents) {
      driver_.check(driver_.add_edges(graph, &parent, &nodes_[i], &kProgrammaticEdge, 1),
                    "ordering kernels");
    }
  }
  Handle executable = nullptr;
  driver_.check(driver_.instantiate_graph(&executable, graph, nullptr, nullptr, 0),
                "preparing a graph");
  executable_ = gpu.own(executable, driver_.destroy_executable);
}

void LaunchGraph::refresh(int step) {
  if (!executable_ || nodes_[step] == nullptr) return;
  const KernelNodeParameters parameters = steps_[step].launch->node_parameters();
  driver_.check(driver_.update_kernel_node(executable_.get(), nodes_[step], &parameters),
                "updating a graph");
}

void LaunchGraph::start(Handle stream) {
  if (!executable_) return start_each(stream);
  driver_.check(driver_.launch_graph(executable_.get(), stream), "launching a graph");
}

void LaunchGraph::start_each(Handle stream) {
  for (const Step& step : steps_) step.launch->start(driver_, stream);
}

double time_in_sequence_ms(Gpu& gpu, const std::vector<BoundLaunch*>& launches) {
  // Starting a graph costs some microseconds, which enough copies make small.
  constexpr double kLongEnoughMs = 0.3;
  constexpr double kMostCopies = 24;
  const double once = fastest_ms(gpu, launches, 1, 2);
  if (once >= kLongEnoughMs) return once;
  const int copies = static_cast<int>(std::min(kLongEnoughMs / std::max(once, 1e-3), kMostCopies));
  return fastest_ms(gpu, launches, copies + 1, 4);
}

}  // namespace cuboid::cuda
