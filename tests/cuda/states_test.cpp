#include <gtest/gtest.h>

#include "cuda/compile/assembly.hpp"
#include "cuda/compile/storage.hpp"
#include "cuda/exec/program.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "passes/streams/derive.hpp"
#include "reference/evaluate.hpp"
#include "runtime/context.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

constexpr int64_t kFrames = 9;
constexpr int64_t kChannels = 16;

// The second convolution's history must be masked, since it follows one that is not padded.
GraphBuilder causal_network(int64_t batch) {
  GraphBuilder g;
  const Window causal = {{.size = 3, .pad_before = 2},
                         {.size = 3, .pad_before = 1, .pad_after = 1}};
  const ValueId x = g.input({batch, kFrames, 5, kChannels});
  const ValueId y =
      g.relu(g.conv(g.relu(g.conv(x, kChannels, causal)), kChannels, window_of({2, 1})));
  g.output(g.conv(y, kChannels, causal));
  return g;
}

// By way of its stored plan.
std::shared_ptr<Engine> engine_of(const Graph& stream, Precision precision) {
  const Graph graph = passes::assign_numerics(passes::optimise(stream), precision);
  const cuda::DeviceSpec device = cuda::typical_device(rig().gpu->capability());
  cuda::Workspace workspace;
  const std::vector<int64_t> symbols = cuda::plan_symbols({1}, device.multiprocessors);
  const cuda::Setting setting{device, workspace, symbols};
  const std::vector<cuda::LoweredLayer> layers = cuda::lower(graph, setting);
  std::vector<const cuda::Tactic*> chosen;
  for (const auto& layer : layers) chosen.push_back(&cuda::best_by_rule(layer.tactics));
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  const StoredPlan plan = cuda::encode_plan(cuda::assemble(layers, chosen, setting, library, {}),
                                            cuda::state_sizes(graph));
  const Signature& signature = stream.signature();
  return std::make_shared<Engine>(Engine{
      .signature = without_states(signature),
      .states = states_of(signature),
      .device = rig().gpu,
      .program = cuda::create_program(cuda::decode_plan(plan, signature), signature, rig().gpu,
                                      cuda::decode_state_sizes(plan, signature))});
}

Tensor frames_of(const Tensor& clip, int64_t start, int64_t count) {
  GraphBuilder g;
  Slice slice;
  for (const int64_t extent : clip.extents()) slice.ranges.push_back({0, extent});
  slice.ranges[1] = {start, count};
  g.output(g.add(slice, {g.input(to_shape(clip.extents()))}));
  return reference::evaluate(g, std::span(&clip, 1))[0];
}

void expect_same_as_whole(const Graph& whole, Context& context, double tolerance) {
  const Tensor clip = random_inputs(whole)[0];
  const Tensor expected = reference::evaluate(whole, std::span(&clip, 1))[0];
  for (const Extents& runs : {Extents{1, 1, 1, 1, 1, 1, 3}, Extents{1, 4, 1, 3}}) {
    int64_t start = 0;
    for (const int64_t count : runs) {
      const Tensor frames = frames_of(clip, start, count);
      const Tensor actual = context.run(std::span(&frames, 1))[0];
      if (start > 0) {
        EXPECT_EQ(difference(actual, frames_of(expected, start - 1, count), tolerance), "")
            << start;
      }
      start += count;
    }
    context.reset();
  }
}

TEST(States, AHistoryIsExtendedInPlaceAndInHalves) {
  const Graph whole = causal_network(1);
  const auto engine = engine_of(passes::derive_stream(whole, {{"", 1}}, 0), Precision::kFp16);
  const auto sizes = dynamic_cast<const StateSupport&>(*engine->program).state_sizes();
  EXPECT_EQ(sizes[1].read_bytes, 5 * kChannels * 2);
  const auto is_copy = [](const LayerReport& layer) { return layer.tactic == "copy"; };
  EXPECT_EQ(std::ranges::count_if(engine->program->layers(), is_copy), 1);  // of the input
  Context context(engine);
  expect_same_as_whole(whole, context, 5e-3);
}

TEST(States, ThoseOfABatchSwap) {
  const Graph whole = causal_network(2);
  Context context(engine_of(passes::derive_stream(whole, {{"", 1}}, 0), Precision::kFp32));
  expect_same_as_whole(whole, context, 1e-5);
}

}  // namespace
}  // namespace cuboid::test
