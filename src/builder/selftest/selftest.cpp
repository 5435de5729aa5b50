#include "builder/selftest/selftest.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include <nlohmann/json.hpp>
#include "base/environment.hpp"
#include "base/error.hpp"
#include "builder/selftest/networks.hpp"
#include "cuda/compile/assembly.hpp"
#include "cuda/compile/rewrites.hpp"
#include "cuda/compile/trial.hpp"
#include "cuda/exec/backend.hpp"
#include "cuda/exec/program.hpp"
#include "cuda/exec/repeats.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "runtime/context.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

using cuda::Tactic;

// The reference is slow, so it computes this many samples, and the GPU's batch repeats them.
constexpr int64_t kDistinctSamples = 2;

double tolerance_of(Precision precision) {
  if (precision == Precision::kFp32) return 1e-4;
  return precision == Precision::kBf16 ? 3e-2 : 8e-3;
}

// The portable kernels take FP16 on any GPU.
std::vector<Precision> precisions_of(const cuda::DeviceSpec& device) {
  std::vector<Precision> precisions;
  for (int i = 0; i <= static_cast<int>(Precision::kBf16); ++i) {
    const auto precision = static_cast<Precision>(i);
    if (precision == Precision::kFp32 || precision == Precision::kFp16 ||
        device.has_mma(arithmetic_of(precision).operands))
      precisions.push_back(precision);
  }
  return precisions;
}

// Only convolutions name their families. Other tactics' names differ in their numbers.
std::string family_of(const Tactic& tactic) {
  if (!tactic.family.empty()) return std::string(tactic.family);
  const std::string words = tactic.name.substr(0, tactic.name.find_first_of("0123456789"));
  return words.substr(0, words.find_last_not_of(' ') + 1);
}

Tensor repeated(const Tensor& distinct, int64_t samples, int64_t first_sample) {
  Extents extents = distinct.extents();
  extents[0] = samples;
  Tensor batch(DType::kF32, extents);
  const int64_t count = distinct.count() / kDistinctSamples;
  for (int64_t i = 0; i < samples; ++i) {
    std::copy_n(distinct.data<float>() + ((first_sample + i) % kDistinctSamples * count), count,
                batch.mutable_data<float>() + (i * count));
  }
  return batch;
}

// The largest difference, over the largest expected value; NaN if the batch holds one.
double error_of(const Tensor& batch, const Tensor& distinct) {
  const std::span expected(distinct.data<float>(), distinct.count());
  const auto* found = batch.data<float>();
  float difference = 0;
  for (int64_t first = 0; first < batch.count(); first += distinct.count()) {
    for (const float value : expected) {
      if (std::isnan(*found)) return NAN;
      difference = std::max(difference, std::abs(*found++ - value));
    }
  }
  const auto [lowest, highest] = std::ranges::minmax(expected);
  return difference / std::max(-lowest, highest);
}

struct Data {
  Tensor input;
  Tensor other_input;
  Tensor expected;  // of the distinct samples
};

Data data_for(const Graph& of_distinct_samples, int64_t samples) {
  const Extents extents = evaluate(of_distinct_samples.signature().inputs[0].type.shape, {});
  const Tensor input = cuda::trial_data(DType::kF32, element_count(extents)).reshaped(extents);
  return {repeated(input, samples, 0), repeated(input, samples, 1),
          reference::evaluate(of_distinct_samples, {&input, 1})[0]};
}

// One network in one precision, with a plan for each family that offers to run its subject.
struct Lowered {
  Lowered(const Graph& optimised, size_t index, bool is_rewritten, Precision lowered_in,
          const cuda::DeviceSpec& device)
      : network(index),
        precision(lowered_in),
        symbols(cuda::plan_symbols({}, device.multiprocessors)),
        setting{device, workspace, symbols},
        layers(cuda::lower(passes::assign_numerics(optimised, precision), setting)) {
    std::erase_if(layers, [&](const cuda::LoweredLayer& layer) {
      return !cuda::runs_under(layer, [&](int) { return is_rewritten; });
    });
    std::vector<const Tactic*> by_rule;
    for (const cuda::LoweredLayer& layer : layers) {
      if (layer.description.nodes.find(selftest::kSubject) != std::string::npos)
        subject = by_rule.size();
      by_rule.push_back(&cuda::best_by_rule(layer.tactics));
    }
    for (const Tactic& tactic : layers.at(subject).tactics.offered) {
      const auto [plan, is_new] = plans.try_emplace(family_of(tactic), by_rule);
      const Tactic*& chosen = plan->second[subject];
      if (is_new || tactic.estimate_us < chosen->estimate_us) chosen = &tactic;
    }
  }

  size_t network;
  Precision precision;
  cuda::Workspace workspace;
  std::vector<int64_t> symbols;
  cuda::Setting setting;
  std::vector<cuda::LoweredLayer> layers;
  size_t subject = SIZE_MAX;
  std::map<std::string, std::vector<const Tactic*>> plans;
};

Json run_and_time(cuda::Plan plan, const Lowered& lowered, const Signature& signature,
                  const Data& data, const std::shared_ptr<cuda::Gpu>& gpu) {
  Context context(std::make_shared<Engine>(
      Engine{.signature = signature,
             .precision = lowered.precision,
             .device = gpu,
             .program = cuda::create_program(std::move(plan), signature, gpu)}));
  const double error = error_of(context.run({&data.input, 1})[0], data.expected);
  // On other data, so that the next family cannot pass on what this one leaves in memory.
  const HostTensors other = context.prepare({&data.other_input, 1});
  const LayerReport layer = context.profile(context.upload(other.bindings()))[lowered.subject];
  const Json timed = profile_json({layer}, gpu->peaks(arithmetic_of(lowered.precision)))[0];
  return {{"is_right", error <= tolerance_of(lowered.precision)},
          {"error", error},
          {"ms", timed.at("ms")},
          {"floor_ms", timed.value("floor_ms", Json())},
          {"floor_share", timed.value("floor_share", Json())}};
}

std::string version_text(int cuda_version) {
  return text("{}.{}", cuda_version / 1000, cuda_version % 1000 / 10);
}

}  // namespace

Json self_test(const SelfTestRig& rig, const BuildOptions& options) {
  cuda::DeviceSpec device = rig.gpu->spec();
  if (rig.compiler.cuda_version() < cuda::kFirstWithCpp17) device.mma_operands.clear();
  const auto networks = selftest::networks(rig.samples, rig.volume);
  std::deque<Lowered> all;  // whose items stay in place
  std::vector<const std::string*> sources;
  for (size_t i = 0; i < networks.size(); ++i) {
    const Graph optimised = passes::optimise(networks[i].graph);
    for (const Precision precision :
         options.precision ? std::vector{*options.precision} : precisions_of(device)) {
      if (precision == Precision::kTf32 && !networks[i].multiplies) continue;
      for (const auto& [family, plan] :
           all.emplace_back(optimised, i, networks[i].is_rewritten, precision, device).plans) {
        for (const Tactic* tactic : plan) {
          for (const cuda::Kernel& kernel : tactic->kernels) sources.push_back(&kernel.source);
        }
      }
    }
  }
  cuda::KernelLibrary library(rig.compiler, rig.cache_folder, options.threads);
  library.compile(sources, options.reporter);

  const auto oracles = selftest::networks(kDistinctSamples, rig.volume);
  Json tests = Json::array();
  bool are_all_right = true;
  for (size_t i = 0; i < networks.size(); ++i) {
    options.reporter.progress("testing", static_cast<int64_t>(i), std::ssize(networks));
    const Data data = data_for(oracles[i].graph, rig.samples);
    for (const Lowered& lowered : all) {
      if (lowered.network != i) continue;
      for (const auto& [family, plan] : lowered.plans) {
        Json test = {{"layer", networks[i].name},
                     {"precision", name_of(lowered.precision)},
                     {"family", family},
                     {"tactic", plan[lowered.subject]->name}};
        try {
          test.update(
              run_and_time(cuda::assemble(lowered.layers, plan, lowered.setting, library, {}),
                           lowered, networks[i].graph.signature(), data, rig.gpu));
        } catch (const Error& error) {
          if (error.kind() == ErrorKind::kOutOfMemory) throw;  // no fault of the kernel's
          test.update({{"is_right", false}, {"failure", error.what()}});
        }
        are_all_right &= test.at("is_right").get<bool>();
        tests.push_back(std::move(test));
      }
    }
  }
  options.reporter.progress("testing", std::ssize(networks), std::ssize(networks));
  return {{"producer", "cuboid " CUBOID_VERSION},
          {"device", rig.gpu->id()},
          {"device_name", rig.gpu->name()},
          {"architecture", text("sm_{}", device.capability)},
          {"multiprocessors", device.multiprocessors},
          {"driver_cuda", version_text(rig.gpu->driver_version())},
          {"nvrtc", version_text(rig.compiler.cuda_version())},
          {"passed", are_all_right},
          {"tests", std::move(tests)}};
}

Json self_test(const BuildOptions& options) {
  constexpr std::string_view kOtherwise =
      "The CPU needs no self-test: to try it, run `cuboid bench` on a model";
  if (options.device == DeviceKind::kCpu) fail("selftest is for a GPU. {}", kOtherwise);
  if (const auto reason = cuda::why_no_gpu()) {
    fail(ErrorKind::kDevice,
         "selftest needs an NVIDIA GPU, but {}; check that `nvidia-smi` lists one, and start a "
         "container with `--gpus all`. {}",
         *reason, kOtherwise);
  }
  const auto gpu = options.device_ordinal == kCallersContext
                       ? cuda::Gpu::current(cuda::open_driver())
                       : std::make_shared<cuda::Gpu>(cuda::open_driver(), options.device_ordinal);
  return self_test({gpu, *cuda::open_nvrtc(*gpu), Environment::read().cache_folder}, options);
}

}  // namespace cuboid
