#include "cuda/compile/assembly.hpp"

#include <map>
#include <set>

#include "base/text.hpp"
#include "cuda/exec/repeats.hpp"

namespace cuboid::cuda {
namespace {

// The index of `key` in `list`, to which make() is added the first time.
template <typename Key, typename List, typename Make>
int index_in(List& list, std::map<Key, int>& known, Key key, Make make) {
  const auto [entry, is_new] = known.try_emplace(key, static_cast<int>(list.size()));
  if (is_new) list.push_back(make());
  return entry->second;
}

class Assembly {
 public:
  Assembly(const Workspace& workspace, const KernelLibrary& library, const DeviceSpec& device)
      : workspace_(workspace), library_(library), device_(device) {}

  void add(const LoweredLayer& layer, const Tactic& tactic);
  Plan take_plan() { return std::move(plan_); }

 private:
  void renumber(Address& address);

  const Workspace& workspace_;
  const KernelLibrary& library_;
  const DeviceSpec& device_;
  Plan plan_;
  std::map<int, int> buffers_;
  std::map<int, int> weights_;
  std::map<const std::byte*, int> modules_;
  std::map<int, int> last_writers_;  // by region
  std::vector<size_t> open_repeats_;
};

void Assembly::renumber(Address& address) {
  const int index = address.index;
  if (address.space == Address::Space::kBuffer) {
    address.index = index_in(plan_.buffers_bytes, buffers_, index,
                             [&] { return workspace_.buffer_bytes(index); });
  } else if (address.space == Address::Space::kWeights) {
    address.index =
        index_in(plan_.weights, weights_, index, [&] { return workspace_.make_weights(index); });
  }
}

void Assembly::add(const LoweredLayer& layer, const Tactic& tactic) {
  for (const Dim& steps : layer.opened_repeats) {
    open_repeats_.push_back(plan_.repeats.size());
    plan_.repeats.push_back({.first = static_cast<int>(plan_.launches.size()), .steps = steps});
  }
  for (const Kernel& kernel : tactic.kernels) {
    Launch launch = kernel.launch;
    const Bytes& code = library_.code(kernel.source);
    launch.module = index_in(plan_.modules, modules_, code.data(), [&] { return code; });
    launch.layer = static_cast<int>(plan_.layers.size());
    launch.waits_itself = device_.features.early_starts;
    for_each_address(launch, [&](Address& address) { renumber(address); });
    std::set<int> after;
    for (const auto* views : {&kernel.reads, &kernel.writes}) {
      for (const View& view : *views) {
        for (const int region : view.regions) {
          if (last_writers_.contains(region)) after.insert(last_writers_[region]);
        }
      }
    }
    for (const View& view : kernel.writes) {
      for (const int region : view.regions)
        last_writers_[region] = static_cast<int>(plan_.launches.size());
    }
    launch.after.assign(after.begin(), after.end());
    plan_.launches.push_back(std::move(launch));
  }
  for (int i = 0; i < layer.closed_repeats; ++i) {
    plan_.repeats[open_repeats_.back()].end = static_cast<int>(plan_.launches.size());
    open_repeats_.pop_back();
  }
  plan_.layers.push_back(layer.description);
  plan_.layers.back().tactic = tactic.name;
  if (!layer.tactics.declined.empty())
    plan_.layers.back().tactic += text(" ({})", join(layer.tactics.declined, "; "));
}

}  // namespace

Plan assemble(const std::vector<LoweredLayer>& layers, const std::vector<const Tactic*>& chosen,
              const Setting& setting, KernelLibrary& library, const Reporter& reporter) {
  std::vector<const std::string*> sources;
  for (const Tactic* tactic : chosen) {
    if (tactic == nullptr) continue;
    for (const Kernel& kernel : tactic->kernels) sources.push_back(&kernel.source);
  }
  library.compile(sources, reporter);
  Assembly assembly(setting.workspace, library, setting.device);
  for (size_t i = 0; i < layers.size(); ++i) {
    if (chosen[i] != nullptr) assembly.add(layers[i], *chosen[i]);
  }
  Plan plan = assembly.take_plan();
  chain_repeats(plan);
  plan.capability = setting.device.capability;
  return plan;
}

}  // namespace cuboid::cuda
