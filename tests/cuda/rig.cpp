#include "cuda/rig.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "cuda/compile/assembly.hpp"
#include "cuda/compile/rewrites.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/exec/backend.hpp"
#include "cuda/exec/program.hpp"
#include "cuda/exec/repeats.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "support/dice.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using cuda::Tactic;

double tolerance_of(const Check& check) {
  if (check.tolerance > 0) return check.tolerance;
  if (check.precision == Precision::kFp32) return 2e-5;
  return check.precision == Precision::kBf16 ? 3e-2 : 4e-3;
}

std::vector<const Tactic*> tactics_to_force(const cuda::Tactics& tactics) {
  const auto family = [&](size_t i) {
    if (i >= tactics.offered.size()) return std::string();
    const std::string& name = tactics.offered[i].name;
    return name.substr(0, name.find_first_of("0123456789"));
  };
  std::vector<const Tactic*> forced;
  for (size_t i = 0; i < tactics.offered.size(); ++i) {
    if (!rig().is_emulated || family(i) != family(i - 1) || family(i) != family(i + 1))
      forced.push_back(&tactics.offered[i]);
  }
  return forced;
}

// Round r takes each layer's tactic r, so that few plans cover them all: first without any rewrite,
// and then with all.
std::vector<std::vector<const Tactic*>> rounds_of(const std::vector<cuda::LoweredLayer>& layers) {
  std::vector<std::vector<const Tactic*>> rounds;
  for (const bool is_rewritten : {false, true}) {
    std::vector<std::vector<const Tactic*>> by_layer;
    size_t count = is_rewritten ? 0 : 1;
    for (const cuda::LoweredLayer& layer : layers) {
      const bool runs = cuda::runs_under(layer, [&](int) { return is_rewritten; });
      by_layer.push_back(runs ? tactics_to_force(layer.tactics) : std::vector<const Tactic*>(1));
      if (!is_rewritten || !layer.conditions.empty())
        count = std::max(count, by_layer.back().size());
    }
    for (size_t round = 0; round < count; ++round) {
      rounds.emplace_back();
      for (const auto& tactics : by_layer) rounds.back().push_back(tactics[round % tactics.size()]);
    }
  }
  return rounds;
}

std::vector<const Tactic*> random_round(const std::vector<cuda::LoweredLayer>& layers,
                                        uint64_t seed) {
  Dice dice(seed);
  std::vector<const Tactic*> round;
  for (const cuda::LoweredLayer& layer : layers) {
    round.push_back(&layer.tactics.offered[dice.between(0, std::ssize(layer.tactics.offered) - 1)]);
    if (!cuda::runs_under(layer, [&](int rewrite) { return (seed + rewrite) % 2 == 0; }))
      round.back() = nullptr;
  }
  return round;
}

// Whether a generation has the family that a part of a tactic's name belongs to.
bool is_expected(const std::string& part, int capability, Precision precision) {
  const auto is_of = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(
        words, [&](const char* word) { return part.find(word) != std::string::npos; });
  };
  if (is_of({"wgmma", "sliding", "TMA", "marching"})) return capability == 90;
  if (is_of({"staged", "halo", "sweep"}) && capability == 90) return false;
  if (!is_of({"mma", "staged", "halo", "sweep", "split", "space to depth", "unfolded"}))
    return true;
  return capability >= (precision == Precision::kFp16 ? 75 : 80);
}

std::string names_of(const std::vector<const Tactic*>& tactics) {
  std::vector<std::string> names;
  for (const Tactic* tactic : tactics) {
    if (tactic != nullptr) names.push_back(tactic->name);
  }
  return join(names, "; ");
}

}  // namespace

const Rig& rig() {
  static const Rig kRig = [] {
    if (cuda::why_no_gpu()) {
      const std::string acted = Environment::read().acted_gpu;
      const auto driver =
          acted.empty() ? emulated_driver() : emulated_driver(cuda::capability_of(acted));
      return Rig{std::make_shared<cuda::Gpu>(driver, 0), host_compiler(), CUBOID_TEST_SCRATCH,
                 true};
    }
    auto gpu = std::make_shared<cuda::Gpu>(cuda::open_driver(), 0);
    return Rig{gpu, cuda::open_nvrtc(*gpu), Environment::read().cache_folder};
  }();
  return kRig;
}

std::vector<Tensor> run_program(const Program& program, const Signature& signature,
                                std::span<const Tensor> inputs) {
  cuda::Gpu& gpu = *rig().gpu;
  std::vector<std::shared_ptr<void>> memory;
  const auto on_gpu = [&](const Tensor& tensor) {
    memory.push_back(gpu.allocate(std::ssize(tensor.bytes())));
    gpu.upload(memory.back().get(), tensor.bytes().data(), std::ssize(tensor.bytes()));
    return memory.back().get();
  };
  std::vector<Extents> extents;
  std::vector<const void*> sources;
  for (const Tensor& input : inputs) {
    extents.push_back(input.extents());
    sources.push_back(on_gpu(input));
  }
  const std::vector<int64_t> symbols = bind_symbols(signature, extents);
  std::vector<Tensor> outputs;
  std::vector<void*> targets;
  for (const Port& port : signature.outputs) {
    outputs.push_back(
        random_tensor(port.type.element, evaluate(port.type.shape, symbols), 9, 50, 100));
    targets.push_back(on_gpu(outputs.back()));
  }
  const std::unique_ptr<Executor> executor = program.create_executor();
  executor->bind(symbols);
  executor->run({sources, targets}, nullptr);
  executor->finish(nullptr);
  for (size_t i = 0; i < outputs.size(); ++i) {
    gpu.download(outputs[i].mutable_data<std::byte>(), targets[i], std::ssize(outputs[i].bytes()));
  }
  return outputs;
}

void expect_right(const Graph& graph, const Check& check) {
  cuda::DeviceSpec device =
      cuda::typical_device(check.capability != 0 ? check.capability : rig().gpu->capability());
  device.multiprocessors = check.multiprocessors;
  if (!rig().is_emulated && (device.capability > rig().gpu->capability() ||
                             (device.features.wgmma && !rig().gpu->spec().features.wgmma)))
    GTEST_SKIP() << "this GPU cannot run the kernels of sm_" << device.capability;
  cuda::Workspace workspace;
  const std::vector<int64_t> chosen_for = cuda::plan_symbols(
      check.choose_for.empty() ? check.symbols[0] : check.choose_for, check.multiprocessors);
  const cuda::Setting setting{device, workspace, chosen_for, check.multiprocessors};
  auto layers =
      cuda::lower(passes::assign_numerics(passes::optimise(graph), check.precision), setting);
  std::string all_names;
  for (cuda::LoweredLayer& layer : layers) {
    for (const Tactic& tactic : layer.tactics.offered) all_names += tactic.name + "; ";
    if (check.tamper) check.tamper(layer.tactics);
  }
  const auto rounds = check.tactic_seed ? std::vector(1, random_round(layers, *check.tactic_seed))
                                        : rounds_of(layers);

  std::vector<const std::string*> sources;
  for (const auto& round : rounds) {
    for (const Tactic* tactic : round) {
      if (tactic == nullptr) continue;
      for (const cuda::Kernel& kernel : tactic->kernels) {
        sources.push_back(&kernel.source);
        EXPECT_LE(kernel.launch.shared_bytes, device.shared_bytes_per_block(1)) << tactic->name;
      }
    }
  }
  for (const std::string& family : check.families) {
    EXPECT_EQ(all_names.find(family) != std::string::npos,
              is_expected(family, device.capability, check.precision))
        << family << " among " << all_names;
  }
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  library.compile(sources, {});

  for (const std::vector<int64_t>& symbols : check.symbols) {
    const std::vector<Tensor> inputs =
        check.inputs.empty() ? random_inputs(graph, 1, symbols) : check.inputs;
    const std::vector<Tensor> expected =
        reference::evaluate(check.oracle != nullptr ? *check.oracle : graph, inputs);
    for (const auto& round : rounds) {
      SCOPED_TRACE(names_of(round) + " at " + to_text(symbols));
      const StoredPlan stored =
          cuda::encode_plan(cuda::assemble(layers, round, setting, library, {}));
      const auto program = cuda::load_program(stored, graph.signature(), rig().gpu);
      const std::vector<Tensor> actual = run_program(*program, graph.signature(), inputs);
      EXPECT_EQ(difference(actual, expected, tolerance_of(check)), "");
      if (rig().is_emulated) continue;
      EXPECT_EQ(difference(run_program(*program, graph.signature(), inputs), actual, 0), "")
          << "two runs differ";
    }
  }
}

}  // namespace cuboid::test
