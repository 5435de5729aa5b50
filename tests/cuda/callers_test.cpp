// Callers with a CUDA context, or a graph, of their own. The emulator stands for the GPU.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <cstring>

#include "cuda/compile/assembly.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/exec/program.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/networks.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"

namespace cuboid::test {
namespace {

using cuda::Handle;
using cuda::kSuccess;

constexpr int kCapability = 80;
constexpr cuda::Status kContextIsDestroyed = 709, kNotWhileCapturing = 900;

// What the driver knows of the caller. Its table takes only plain functions, so there is one.
struct Caller {
  int context = 0;  // these two are only addresses
  int stream = 0;
  bool has_context = true;
  bool is_capturing = false;
  int capture_mode = 0;
  int retained = 0;
  int unloaded = 0;
  int graphs_launched = 0;
  std::vector<Handle> entered;
  std::vector<std::function<void()>> captured;
};

Caller& caller() {
  static Caller only;
  return only;
}

cuda::Status unless_capturing() {
  const bool is_refused = caller().is_capturing && caller().capture_mode != cuda::kRelaxedCapture;
  return is_refused ? kNotWhileCapturing : kSuccess;
}

void add_contexts(cuda::Driver& driver) {
  driver.current_context = [](Handle* context) {
    *context = caller().has_context ? &caller().context : nullptr;
    return kSuccess;
  };
  driver.context_device = [](int* device) { return *device = 0; };
  driver.retain_context = [](Handle* context, int) {
    *context = &caller().retained;
    ++caller().retained;
    return kSuccess;
  };
  driver.push_context = [](Handle context) {
    caller().entered.push_back(context);
    return context == &caller().context && !caller().has_context ? kContextIsDestroyed : kSuccess;
  };
  driver.unload_module = [](Handle module) {
    ++caller().unloaded;
    return emulated_driver()->unload_module(module);
  };
}

// Its own graphs run nothing, so a result shows that kernels were captured.
void add_graphs(cuda::Driver& driver) {
  const auto succeed = [](auto...) { return kSuccess; };
  const auto create = [](Handle* made, auto...) {
    *made = &caller();
    return kSuccess;
  };
  driver.create_graph = create;
  driver.add_kernel_node = create;
  driver.instantiate_graph = create;
  driver.destroy_graph = succeed;
  driver.destroy_executable = succeed;
  driver.update_kernel_node = succeed;
  driver.launch_graph = [](Handle, Handle) {
    ++caller().graphs_launched;
    return caller().is_capturing ? kNotWhileCapturing : kSuccess;
  };
  driver.is_capturing = [](Handle stream, int* status) {
    *status = static_cast<int>(caller().is_capturing && stream == &caller().stream);
    return kSuccess;
  };
  driver.exchange_capture_mode = [](int* mode) {
    std::swap(*mode, caller().capture_mode);
    return kSuccess;
  };
  driver.synchronize_stream = [](Handle) { return unless_capturing(); };
  driver.allocate = [](cuda::DevicePointer* pointer, size_t bytes) {
    return unless_capturing() + emulated_driver()->allocate(pointer, bytes);
  };
  driver.launch = [](Handle function, unsigned blocks, unsigned, unsigned, unsigned threads,
                     unsigned, unsigned, unsigned shared_bytes, Handle, void** arguments, void**) {
    std::array<uint64_t, 16> words{};  // as many as these kernels have
    std::memcpy(words.data(), arguments[0], sizeof words);
    caller().captured.emplace_back([=] {
      run_grid(function, words.data(), static_cast<int>(blocks), static_cast<int>(threads),
               static_cast<int>(shared_bytes));
    });
    return kSuccess;
  };
}

class CallersOwn : public testing::Test {
 protected:
  void SetUp() override { caller() = {}; }

  // Two softmaxes of [rows, 4], with a buffer between them.
  static std::unique_ptr<Program> program_on_current_gpu() {
    auto driver = std::make_shared<cuda::Driver>(*emulated_driver(kCapability));
    add_contexts(*driver);
    add_graphs(*driver);
    GraphBuilder g;
    g.output(g.add(Softmax{1}, {g.add(Softmax{1}, {g.input({g.symbol("rows"), 4})})}));
    const cuda::DeviceSpec device = cuda::typical_device(kCapability);
    cuda::Workspace workspace;
    const std::vector<int64_t> symbols = cuda::plan_symbols({2}, device.multiprocessors);
    cuda::Setting setting{device, workspace, symbols};
    const auto layers = cuda::lower(passes::assign_numerics(g, Precision::kFp32), setting);
    std::vector<const cuda::Tactic*> chosen;
    for (const auto& layer : layers) chosen.push_back(&cuda::best_by_rule(layer.tactics));
    const auto compiler = host_compiler();
    cuda::KernelLibrary library(*compiler, rig().cache_folder, 0);
    return cuda::create_program(cuda::assemble(layers, chosen, setting, library, {}), g.signature(),
                                cuda::Gpu::current(driver));
  }
};

TEST_F(CallersOwn, ContextIsBorrowedAndLeftAloneOnceDestroyed) {
  auto program = program_on_current_gpu();
  program->create_executor()->bind(Extents{2});
  EXPECT_THAT(caller().entered, testing::Each(&caller().context));
  EXPECT_EQ(caller().retained, 0);
  caller().has_context = false;
  program.reset();
  EXPECT_EQ(caller().unloaded, 0);
}

TEST_F(CallersOwn, WithNoContextThePrimaryOneServes) {
  caller().has_context = false;
  program_on_current_gpu();
  EXPECT_THAT(caller().entered, testing::Each(&caller().retained));
  EXPECT_GT(caller().unloaded, 0);
}

TEST_F(CallersOwn, GraphCapturesARunAndOutlastsALargerBind) {
  const auto program = program_on_current_gpu();
  const auto executor = program->create_executor();
  alignas(16) std::array<float, 4> x = {};
  alignas(16) std::array<float, 4> y = {};
  const std::array<const void*, 1> inputs = {x.data()};
  const std::array<void*, 1> outputs = {y.data()};
  caller().is_capturing = true;
  executor->bind(Extents{1});
  executor->finish(nullptr);
  executor->run({inputs, outputs}, &caller().stream);
  EXPECT_EQ(caller().capture_mode, 0);
  EXPECT_EQ(caller().graphs_launched, 0);

  caller().is_capturing = false;
  executor->bind(Extents{100000});
  x[2] = 100;
  for (const auto& launch : caller().captured) launch();
  const float low = 1 / (3 + std::exp(1.0F));
  EXPECT_THAT(y, testing::Pointwise(testing::FloatNear(1e-6), {low, low, 1 - (3 * low), low}));
  executor->run({inputs, outputs}, &caller().stream);
  EXPECT_EQ(caller().graphs_launched, 1);
}

}  // namespace
}  // namespace cuboid::test
