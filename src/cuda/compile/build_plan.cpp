#include "cuda/compile/build_plan.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"
#include "cuda/compile/assembly.hpp"
#include "cuda/compile/rewrites.hpp"
#include "cuda/compile/storage.hpp"
#include "cuda/compile/tuner.hpp"
#include "cuda/exec/gpu.hpp"
#include "cuda/exec/plan_states.hpp"
#include "cuda/exec/repeats.hpp"
#include "runtime/guessed_size.hpp"

namespace cuboid::cuda {

DeviceSpec generation_of(const Device* gpu, const std::string& architecture) {
  if (!architecture.empty()) return typical_device(capability_of(architecture));
  expect(gpu != nullptr, "a plan is for a GPU or an architecture");
  return typical_device(dynamic_cast<const Gpu&>(*gpu).capability());
}

StoredPlan build_plan(const Graph& graph, const PlanOptions& options) {
  auto* gpu = dynamic_cast<Gpu*>(options.device.get());
  const int capability = generation_of(gpu, options.architecture).capability;
  if (gpu != nullptr && gpu->capability() != capability) {
    if (options.tune) {
      options.reporter.note(
          text("the tactics for sm_{} are chosen by rule and not timed, since {} is sm_{}",
               capability, gpu->name(), gpu->capability()));
    }
    gpu = nullptr;
  }
  DeviceSpec device = gpu != nullptr ? gpu->spec() : typical_device(capability);
  const std::unique_ptr<Compiler> compiler =
      gpu != nullptr ? open_nvrtc(*gpu) : open_nvrtc(capability, 0);
  if (compiler->cuda_version() < kFirstWithCpp17 && !device.mma_operands.empty()) {
    options.reporter.note("tensor cores need the NVRTC of CUDA 11 or later, and are not used");
    device.mma_operands.clear();
  }
  const std::string cache_folder = Environment::read().cache_folder;
  KernelLibrary library(*compiler, cache_folder, options.threads);

  const std::vector<int64_t> symbols = plan_symbols(
      guess_symbols(graph, options.tuning_symbols, gpu != nullptr ? gpu->free_bytes() : INT64_MAX),
      device.multiprocessors);
  Workspace workspace;
  const Setting setting{device, workspace, symbols};
  const std::vector<LoweredLayer> layers = lower(graph, setting);

  std::vector<const Tactic*> chosen;
  if (gpu != nullptr && options.tune) {
    chosen = tune(layers, *gpu, setting, library, cache_folder, options.reporter);
  } else {
    chosen = choose_by_rule(layers, setting);
  }
  Plan plan = assemble(layers, chosen, setting, library, options.reporter);
  plan.cuda_version = compiler->cuda_version();
  return encode_plan(plan, state_sizes(graph));
}

}  // namespace cuboid::cuda
