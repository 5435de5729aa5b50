#include "runtime/context.hpp"

#include <gmock/gmock.h>

#include <cstring>

#include "runtime/ports.hpp"
#include "support/tensors.hpp"

namespace cuboid {
namespace {

using test::error_of;
using test::floats;
using testing::HasSubstr;

// A device with memory of its own, as a GPU has.
struct SeparateDevice : Device {
  int64_t free_bytes() const override { return 0; }
  std::string id() const override { return "cuda:0"; }
  std::string name() const override { return "a stand-in"; }
  std::shared_ptr<void> allocate(int64_t bytes) override {
    ++allocations;
    return allocate_bytes(bytes);
  }
  void upload(void* target, const void* source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }
  void download(void* target, const void* source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }
  std::vector<double> time(const std::function<void()>&, int) override { return {}; }

  int allocations = 0;
};

// y = a - b, over n elements.
struct Subtracter : Executor {
  void bind(std::span<const int64_t> symbols) override { count = symbols[0]; }
  void run(const Bindings& bindings, Stream) override {
    const auto* a = static_cast<const float*>(bindings.inputs[0]);
    const auto* b = static_cast<const float*>(bindings.inputs[1]);
    for (int64_t i = 0; i < count; ++i) static_cast<float*>(bindings.outputs[0])[i] = a[i] - b[i];
  }
  void finish(Stream) override {}
  std::vector<LayerReport> profile(const Bindings&) override { return {}; }
  int64_t activation_bytes() const override { return 0; }

  int64_t count = 0;
};

struct Subtraction : Program {
  std::unique_ptr<Executor> create_executor() const override {
    return std::make_unique<Subtracter>();
  }
  std::vector<LayerReport> layers() const override { return {}; }
  int64_t weight_bytes() const override { return 0; }
  Demand demand(std::span<const int64_t> /*symbols*/) const override { return {}; }
};

class ContextTest : public testing::Test {
 protected:
  std::vector<double> subtract(const std::vector<double>& a, const std::vector<double>& b) {
    const std::vector inputs = {floats({std::ssize(a)}, a), floats({std::ssize(b)}, b)};
    return test::values_of(context.run(inputs).at(0));
  }

  TensorType type = {DType::kF32, {Dim::symbol(0)}};
  Signature signature = {{"n"}, {{"a", type}, {"b:0", type}}, {{"y", type}}};
  std::shared_ptr<SeparateDevice> device = std::make_shared<SeparateDevice>();
  Context context{std::make_shared<Engine>(Engine{
      .signature = signature, .device = device, .program = std::make_unique<Subtraction>()})};
};

TEST_F(ContextTest, StagesHostMemoryOncePerShape) {
  EXPECT_EQ(subtract({5, 7}, {1, 2}), (std::vector<double>{4, 5}));
  EXPECT_EQ(subtract({1, 1}, {2, 3}), (std::vector<double>{-1, -2}));
  EXPECT_EQ(device->allocations, 1);
  EXPECT_EQ(subtract({9, 8, 7}, {1, 1, 1}), (std::vector<double>{8, 7, 6}));
  EXPECT_EQ(device->allocations, 2);
}

TEST_F(ContextTest, KeepsItsShapesWhenNewOnesAreRefused) {
  subtract({1, 2}, {3, 4});
  EXPECT_THAT(error_of([&] { subtract({1}, {2, 3}); }), HasSubstr("\"b:0\""));
  EXPECT_EQ(context.output_extents(), std::vector<Extents>{{2}});
}

TEST_F(ContextTest, ChecksThePointers) {
  std::array<float, 2> memory = {};
  const auto refusal = [&](std::vector<const void*> inputs, std::vector<void*> outputs) {
    return error_of([&] { context.enqueue({inputs, outputs}, nullptr); });
  };
  float* good = memory.data();
  EXPECT_THAT(refusal({good, good}, {good}), HasSubstr("bind"));
  context.bind(std::vector<Extents>{{1}, {1}});
  EXPECT_THAT(refusal({good}, {good}), HasSubstr("2 inputs"));
  EXPECT_THAT(refusal({good, good}, {nullptr}), HasSubstr("\"y\" is null"));
  EXPECT_THAT(refusal({reinterpret_cast<char*>(good) + 1, good}, {good}), HasSubstr("aligned"));
}

TEST_F(ContextTest, OneNamedShapeSettlesSharedSymbols) {
  EXPECT_EQ(symbols_for(signature, {{"b", {6}}}), Extents{6});
  EXPECT_EQ(symbols_for(signature, {}, Extents{9}), Extents{9});
  EXPECT_THAT(error_of([&] { symbols_for(signature, {{"c", {6}}}); }),
              HasSubstr("\"a\" float32[n]"));
}

}  // namespace
}  // namespace cuboid
