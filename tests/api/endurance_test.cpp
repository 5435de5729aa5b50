// Long use of one engine, and use from several threads. `make test-threads` runs the latter under
// ThreadSanitizer.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <cmath>
#include <future>

#include "cuboid/cuboid.hpp"

namespace cuboid {
namespace {

using Outputs = std::vector<std::vector<float>>;

// The driver's own count, for the context that cuboid uses.
int64_t free_gpu_bytes() {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto call = [&](const char* name, auto... arguments) {
    using Function = int (*)(decltype(arguments)...);
    EXPECT_EQ(reinterpret_cast<Function>(dlsym(driver, name))(arguments...), 0) << name;
  };
  void* context = nullptr;
  size_t free = 0;
  size_t total = 0;
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxPushCurrent_v2", context);
  call("cuMemGetInfo_v2", &free, &total);
  call("cuCtxPopCurrent_v2", &context);
  call("cuDevicePrimaryCtxRelease_v2", 0);
  dlclose(driver);
  return static_cast<int64_t>(free);
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// Another for each index below 1,000.
std::vector<int64_t> shape_of(int index) {
  return {1 + (index % 2), 2, 2 + (index / 2 % 5), 2 + (index / 10 % 10), 2 + (index / 100 % 10)};
}

Outputs run_once(Context& context) {
  std::vector<float> input(context.inputs().at(0).size_bytes / sizeof(float));
  for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(static_cast<float>(i));
  Outputs outputs;
  std::vector<void*> pointers;
  for (const TensorInfo& info : context.outputs())
    pointers.push_back(outputs.emplace_back(info.size_bytes / sizeof(float)).data());
  context.run({input.data()}, pointers);
  return outputs;
}

Outputs run_at(Context& context, int index) {
  context.bind({shape_of(index)});
  return run_once(context);
}

class Endurance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && Engine(kModel, Options().set("tune", "false")).device() == "cpu")
      GTEST_SKIP() << "needs a GPU";
  }

  // OpenMP's own library is not instrumented, so ThreadSanitizer could not follow more threads.
  static Engine open(const char* model = kModel) {
    return Engine(model,
                  Options().set("device", GetParam()).set("threads", "1").set("tune", "false"));
  }

  // One byte lost in each of the 100,000 runs would show. Nothing else may use the GPU meanwhile.
  static void expect_no_growth(const std::function<void()>& work) {
    const bool is_gpu = GetParam() == "cuda";
    const int64_t free_before = is_gpu ? free_gpu_bytes() : 0;
    const int64_t heap_before = heap_bytes();
    work();
    EXPECT_LT(heap_bytes() - heap_before, 64 << 10);
    EXPECT_GE(is_gpu ? free_gpu_bytes() : 0, free_before);
  }

  static constexpr const char* kModel = CASES "/onnx_dynamic_shapes/model.onnx";
};

TEST_P(Endurance, RunsLeakNothing) {
  Context context(open());
  const Outputs first = run_at(context, 0);
  for (int i = 0; i < 1000; ++i) run_once(context);
  expect_no_growth([&] {
    for (int i = 0; i < 100000; ++i) ASSERT_EQ(run_once(context), first);
  });
}

TEST_P(Endurance, ChangesOfShapeLeakNothing) {
  Context context(open());
  const Outputs largest = run_at(context, 999);
  for (int i = 0; i < 50; ++i) run_at(context, 999);
  expect_no_growth([&] {
    for (int i = 0; i < 999; ++i) run_at(context, i);
    EXPECT_EQ(run_at(context, 999), largest);
  });
}

TEST_P(Endurance, ContextsLeakNothing) {
  const Engine engine = open();
  const auto use = [&](int count) {
    for (int i = 0; i < count; ++i) {
      Context context(engine);
      run_at(context, i % 20);
    }
  };
  use(20);
  expect_no_growth([&] { use(1000); });
}

TEST_P(Endurance, ConcurrentContextsChangeShape) {
  const Engine engine = open();
  const auto sweep = [&] {
    std::vector<Outputs> results;
    for (int round = 0; round < 4; ++round) {
      Context context(engine);
      for (int i = round; i < 1000; i += 97) results.push_back(run_at(context, i));
      EXPECT_THROW(context.bind({{1, 2}}), Error);
      EXPECT_NE(engine.describe(), "");
    }
    return results;
  };
  std::vector<std::future<std::vector<Outputs>>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, sweep);
  const std::vector<Outputs> own = sweep();
  for (auto& thread : threads) EXPECT_EQ(thread.get(), own);
}

TEST_P(Endurance, ConcurrentContextsOfEnginesOpenedTogether) {
  constexpr const char* kFixed = CASES "/onnx_monai_dynunet/model.onnx";
  const Engine shared = open(kFixed);
  const auto use = [&](bool opens) {
    Context context = opens ? Context(open(kFixed)) : Context(shared);
    return run_once(context);
  };
  std::vector<std::future<Outputs>> threads;
  for (const bool opens : {false, true, false, true})
    threads.push_back(std::async(std::launch::async, use, opens));
  const Outputs own = use(false);
  for (auto& thread : threads) EXPECT_EQ(thread.get(), own);
}

INSTANTIATE_TEST_SUITE_P(Devices, Endurance, testing::Values("cpu", "cuda"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace cuboid
