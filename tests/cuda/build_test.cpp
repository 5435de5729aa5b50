#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <regex>
#include <set>

#include "base/error.hpp"
#include "cuda/compile/assembly.hpp"
#include "cuda/compile/build_plan.hpp"
#include "cuda/compile/trial.hpp"
#include "cuda/compile/tuner.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/exec/backend.hpp"
#include "cuda/exec/program.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/networks.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "runtime/guessed_size.hpp"
#include "support/attention.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using testing::HasSubstr;

// A graph lowered for a device, with all that its layers refer to.
struct Lowered {
  Lowered(const Graph& graph, int capability, Precision precision)
      : device(cuda::typical_device(capability)),
        symbols(cuda::plan_symbols(Extents(graph.signature().symbols.size(), 8),
                                   device.multiprocessors)),
        layers(cuda::lower(passes::assign_numerics(passes::optimise(graph), precision), setting)) {}

  cuda::DeviceSpec device;
  cuda::Workspace workspace;
  std::vector<int64_t> symbols;
  cuda::Setting setting{device, workspace, symbols};
  std::vector<cuda::LoweredLayer> layers;
};

std::unique_ptr<Program> program_by_rule(const Graph& graph) {
  const Lowered lowered(graph, rig().gpu->capability(), Precision::kFp32);
  std::vector<const cuda::Tactic*> chosen;
  for (const auto& layer : lowered.layers) chosen.push_back(&cuda::best_by_rule(layer.tactics));
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  return cuda::create_program(cuda::assemble(lowered.layers, chosen, lowered.setting, library, {}),
                              graph.signature(), rig().gpu);
}

GraphBuilder one_of_each_family() {
  GraphBuilder g = small_unet(true);
  const Window cube = window_of({3, 3, 3}, 1, 1);
  const ValueId x = g.conv(g.conv(g.input({1, 4, 9, 9, 64}), 64, cube), 64, cube, 64);
  const ValueId pooled = g.add(Pool{.window = cube}, {x});
  g.output(g.add(Softmax{4}, {g.add(Resize{.axes = {{2, 18, 2}}}, {pooled})}));
  const ValueId tokens = g.add(Norm{.axes = {4}}, {x});
  g.output(attend(g, tokens, x, x));
  const ValueId wide =
      g.relu(g.conv(g.relu(g.conv(g.input({8, 8, 8, 8, 8}), 16, cube)), 64, Window(3)));
  g.output(g.conv(g.conv(wide, 64, cube, 64), 512, cube));
  return g;
}

class Nvrtc : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    try {
      compiler_ = cuda::open_nvrtc(GetParam(), 0);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::unique_ptr<cuda::Compiler> compiler_;
};

TEST_P(Nvrtc, CompilesAKernelOfEachFamily) {
  std::set<std::string> families;
  for (const Precision precision : {Precision::kFp16, Precision::kFp32}) {
    const Lowered lowered(one_of_each_family(), GetParam(), precision);
    for (const cuda::LoweredLayer& layer : lowered.layers) {
      for (const cuda::Tactic& tactic : layer.tactics.offered) {
        for (const cuda::Kernel& kernel : tactic.kernels) {
          if (!families.insert(kernel.source.substr(kernel.source.rfind("#include"))).second)
            continue;
          EXPECT_TRUE(compiler_->compile(kernel.source).chars().starts_with("\177ELF"));
        }
      }
    }
  }
  EXPECT_GE(families.size(), 8);
}

TEST_P(Nvrtc, RefusesAWrongTileWithASentence) {
  const Lowered lowered(one_of_each_family(), GetParam(), Precision::kFp16);
  std::set<std::string_view> families;
  for (const cuda::LoweredLayer& layer : lowered.layers) {
    for (const cuda::Tactic& tactic : layer.tactics.offered) {
      for (const cuda::Kernel& kernel : tactic.kernels) {
        if (kernel.launch.shared_bytes == 0 ||
            kernel.source.find("#include \"conv/") == std::string::npos ||
            !families.insert(tactic.family).second)
          continue;
        const std::string cramped = std::regex_replace(
            kernel.source, std::regex("kSharedBytes = \\d+"), "kSharedBytes = 16");
        EXPECT_THAT(error_of([&] { compiler_->compile(cramped); }),
                    HasSubstr("must fit the launch's shared memory."));
      }
    }
  }
  EXPECT_FALSE(families.empty());
}

INSTANTIATE_TEST_SUITE_P(Generations, Nvrtc, testing::Values(75, 86, 90, 120));

TEST(Kernels, OpenWithTheMembersOfLayerThatTheyUse) {
  const auto matches = [](const std::string& code, const char* pattern) {
    const std::regex regex(pattern);
    return std::set<std::string>(std::sregex_token_iterator(code.begin(), code.end(), regex, 1),
                                 {});
  };
  for (const cuda::KernelHeader& header : cuda::kernel_headers()) {
    if (std::string_view(header.name).starts_with("voxel"))
      continue;  // their Layer is not generated
    std::set<std::string> used = matches(std::regex_replace(header.text, std::regex("//.*"), ""),
                                         R"((?:Layer::|layer\.)(\w+))");
    used.erase("kThreads");
    const std::set<std::string> lists = matches(header.text, R"(// Layer:([^.]*))");
    EXPECT_EQ(matches(lists.empty() ? "" : *lists.begin(), R"((\w+))"), used) << header.name;
  }
}

TEST(Plan, FillsTheGpuThatRunsIt) {
  GraphBuilder g;
  g.output(g.conv(g.input({1, 64, 64, 64, 32}), 32, window_of({3, 3, 3}, 1, 1)));
  for (const auto& [capability, family] :
       {std::pair(86, "sweep"), {90, "marching"}, {90, "wgmma"}}) {
    const Lowered lowered(g, capability, Precision::kTf32);
    const auto& offered = lowered.layers.at(0).tactics.offered;
    const auto tactic = std::ranges::find(offered, family, &cuda::Tactic::family);
    ASSERT_NE(tactic, offered.end()) << family;
    const Dim& blocks = tactic->kernels.back().launch.blocks;
    const int64_t on_small = blocks.evaluate(cuda::plan_symbols({}, 24));
    EXPECT_GE(on_small, 24) << family;
    EXPECT_EQ(blocks.evaluate(cuda::plan_symbols({}, 96)), 4 * on_small) << family;
  }
}

// A GeForce's tensor cores are slow beside its memory, and a T4's memory beside its tensor cores.
TEST(Estimates, FollowTheRatesOfTheGeneration) {
  const auto estimate_us = [](int capability, int64_t channels, int64_t size) {
    GraphBuilder g;
    // Without an activation between them, the two are not joined as a perceptron.
    g.output(g.conv(g.conv(g.input({1, 64, 64, 64, 8}), channels, window_of({1, 1, 1})), channels,
                    window_of({size, size, size})));
    const Lowered lowered(g, capability, Precision::kFp16);
    return cuda::best_by_rule(lowered.layers.back().tactics).estimate_us;
  };
  for (const int capability : {75, 80, 86, 89, 120}) {
    const cuda::DeviceSpec device = cuda::typical_device(capability);
    const double products = 62.0 * 62 * 62 * 27 * 128 * 128 / (16 * 8 * 16);
    const double tensor_us = products * device.rates.mma_cycles / device.rates.cycles_per_us /
                             static_cast<double>(device.multiprocessors);
    EXPECT_NEAR(estimate_us(capability, 128, 3) / tensor_us, 1.4, 0.4) << capability;
    const double memory_us = 64.0 * 64 * 64 * 16 * (2 + 4) / device.rates.bytes_per_us;
    EXPECT_NEAR(estimate_us(capability, 16, 1) / memory_us, 1.4, 0.4) << capability;
  }
}

class Tuner : public testing::Test {
 protected:
  static GraphBuilder one_convolution() {
    GraphBuilder g;
    g.output(g.conv(g.input({1, 3, 4, 8}), 8, window_of({1, 3}, 1, 0)));
    return g;
  }

  void SetUp() override {
    std::filesystem::remove_all(cache_);
    lowered_.layers[0].tactics.offered.resize(2);
    for (cuda::Tactic& tactic : lowered_.layers[0].tactics.offered) tactic.estimate_us = 1;
  }
  void TearDown() override { std::filesystem::remove_all(cache_); }

  std::string tuned_name() {
    said_.clear();
    const Reporter reporter{[&](Reporter::Level, std::string_view line) { said_ += line; },
                            [&](std::string_view stage, int64_t, int64_t) {
                              said_ += stage;
                              return true;
                            }};
    cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
    return cuda::tune(lowered_.layers, *rig().gpu, lowered_.setting, library, cache_, reporter)[0]
        ->name;
  }

  Lowered lowered_{one_convolution(), rig().gpu->capability(), Precision::kFp16};
  std::string cache_ =
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
  std::string said_;
};

TEST_F(Tuner, TimesALayerOnlyOnce) {
  const std::string first = tuned_name();
  EXPECT_THAT(said_, HasSubstr("timing tactics"));
  EXPECT_EQ(tuned_name(), first);
  EXPECT_EQ(said_, "");
}

TEST_F(Tuner, DropsATacticWithAnotherResult) {
  std::vector<cuda::Tactic>& offered = lowered_.layers[0].tactics.offered;
  offered[1].name = "idle";
  offered[1].kernels.back().launch.blocks = 0;
  EXPECT_EQ(tuned_name(), offered[0].name);
  EXPECT_THAT(said_, HasSubstr("\"idle\" gave another result"));
}

TEST(Contenders, HoldTheBestOfEachFamilyHoweverSlowItSeems) {
  cuda::Tactics tactics;
  tactics.offered = {
      {"a1", {}, 1, "a"}, {"a2", {}, 9, "a"}, {"b1", {}, 90, "b"}, {"b2", {}, 80, "b"}};
  EXPECT_THAT(cuda::contenders(tactics),
              testing::ElementsAre(tactics.offered.data(), &tactics.offered[3]));
}

TEST(Contenders, HoldPortableKernelsWhereTensorCoresMayBeMissing) {
  for (const int capability : {75, 86}) {
    const Lowered lowered(one_of_each_family(), capability, Precision::kFp16);
    const auto found = cuda::contenders(lowered.layers[0].tactics);
    EXPECT_EQ(std::ranges::count(found, "portable", &cuda::Tactic::family) > 0, capability == 75);
  }
}

TEST(TrialData, VariesInEveryType) {
  for (const DType type : {DType::kF16, DType::kI8, DType::kU8, DType::kI64, DType::kBool}) {
    const std::vector<double> values = values_of(cuda::trial_data(type, 200));
    EXPECT_GE(std::set(values.begin(), values.end()).size(), type == DType::kBool ? 2 : 16);
  }
}

// The emulator's memory, of which little is free, under NVRTC's kernels, which are never run.
constexpr size_t kSmallGpuBytes = 64 << 20;
std::shared_ptr<cuda::Gpu> small_idle_gpu() {
  auto driver = std::make_shared<cuda::Driver>(*emulated_driver());
  const auto succeed = [](auto...) { return cuda::kSuccess; };
  driver->load_module = succeed;
  driver->unload_module = succeed;
  driver->module_function = succeed;
  driver->launch = succeed;
  driver->memory_info = [](size_t* free, size_t* total) {
    *free = *total = kSmallGpuBytes;
    return cuda::kSuccess;
  };
  driver->allocate = [](cuda::DevicePointer* pointer, size_t bytes) {
    return bytes > kSmallGpuBytes ? cuda::kStatusOutOfMemory
                                  : emulated_driver()->allocate(pointer, bytes);
  };
  return std::make_shared<cuda::Gpu>(driver, 0);
}

class BuildPlan : public testing::Test {
 protected:
  void SetUp() override {
    try {
      cuda::open_nvrtc(*gpu_);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::shared_ptr<cuda::Gpu> gpu_ = small_idle_gpu();
};

TEST_F(BuildPlan, TunesAndTimesOpenSizesWithinTheMemory) {
  GraphBuilder g;
  const Shape shape = {1, g.symbol("d"), g.symbol("h"), g.symbol("w"), 8};
  const ValueId tokens = g.reshape(g.input(shape), {1, shape[1] * shape[2] * shape[3], 8});
  g.output(g.add(MatMul{}, {tokens, g.transpose(tokens, {0, 2, 1})}));
  const StoredPlan plan = cuda::build_plan(
      passes::assign_numerics(passes::optimise(g), Precision::kFp32), {.device = gpu_});
  const Engine engine{.signature = g.signature(),
                      .device = gpu_,
                      .program = cuda::load_program(plan, g.signature(), gpu_)};
  EXPECT_EQ(guess_symbols(engine), (std::vector<int64_t>{8, 8, 8}));
}

TEST_F(BuildPlan, NamesATargetThatTheGpuCannotTime) {
  GraphBuilder g;
  g.output(g.relu(g.input({4})));
  std::string said;
  const Reporter reporter{[&](Reporter::Level, std::string_view line) { said += line; }};
  cuda::build_plan(passes::assign_numerics(g, Precision::kFp32),
                   {.device = gpu_, .architecture = "sm_90", .reporter = reporter});
  EXPECT_EQ(said, "");
  cuda::build_plan(passes::assign_numerics(g, Precision::kFp32),
                   {.device = gpu_, .architecture = "sm_86", .reporter = reporter});
  EXPECT_THAT(said, HasSubstr("sm_86 are chosen by rule and not timed"));
}

TEST(Assembly, GivesTheReasonOfEachFamilyThatDeclines) {
  GraphBuilder g;
  g.output(g.conv(g.input({1, 3, 4, 2, 5, 8}), 8, window_of({2, 3, 1, 3}, 1, 1)));
  const Lowered lowered(g, 90, Precision::kFp16);
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  const cuda::Plan plan = cuda::assemble(lowered.layers, {lowered.layers[0].tactics.offered.data()},
                                         lowered.setting, library, {});
  EXPECT_THAT(plan.layers[0].tactic,
              testing::ContainsRegex("^mma .*not wgmma: .*; not marching: "));
}

TEST(GpuProgram, ReportsAnIndexOutOfRangeAndRunsOn) {
  GraphBuilder g;
  const ValueId table = g.input({3});
  g.output(g.add(Gather{0}, {table, g.input({2}, DType::kI64)}));
  const auto program = program_by_rule(g);
  const auto gathered = [&](int64_t index) {
    const std::vector<Tensor> inputs = {floats({3}, {5, 6, 7}), int64s({2}, {0, index})};
    return values_of(run_program(*program, g.signature(), inputs)[0]);
  };
  EXPECT_THAT(error_of([&] { gathered(3); }), HasSubstr("an index is out of range"));
  EXPECT_EQ(gathered(2), (std::vector<double>{5, 7}));
}

TEST(GpuProgram, OneExecutorFollowsNewShapesAndPointers) {
  GraphBuilder g;
  const ValueId x = g.input({g.symbol("rows"), 5});
  g.output(g.add(Softmax{1}, {g.map(ScalarOp::kExp, {x})}));
  const auto program = program_by_rule(g);
  const auto executor = program->create_executor();
  std::vector<std::shared_ptr<void>> memory;
  for (const int64_t rows : {2, 900, 3}) {
    executor->bind({&rows, 1});
    for (const uint64_t seed : {1, 2}) {
      const std::vector<Tensor> inputs = random_inputs(g, seed, {&rows, 1});
      Tensor result(DType::kF32, {rows, 5});
      const int64_t bytes = std::ssize(result.bytes());
      const void* source = memory.emplace_back(rig().gpu->allocate(bytes)).get();
      rig().gpu->upload(memory.back().get(), inputs[0].bytes().data(), bytes);
      void* target = memory.emplace_back(rig().gpu->allocate(bytes)).get();
      executor->run({{&source, 1}, {&target, 1}}, nullptr);
      executor->finish(nullptr);
      rig().gpu->download(result.mutable_data<std::byte>(), target, bytes);
      EXPECT_EQ(difference(result, reference::evaluate(g, inputs)[0]), "");
    }
  }
}

}  // namespace
}  // namespace cuboid::test
