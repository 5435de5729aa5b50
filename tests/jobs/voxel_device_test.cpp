#include "voxels/voxel_device.hpp"

#include <cmath>

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "cuda/rig.hpp"
#include "jobs/volume/labels.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

// Every kind of step: a scan is prepared, blended with itself, and labelled.
std::vector<Tensor> through_all_steps(VoxelDevice& device, const Labelling& labelling) {
  const Index3 kji = {5, 7, 37};
  const Volume volume = {.voxels = random_tensor(DType::kI16, {2, 5, 7, 37}, 1, -90, 90),
                         .slope = 0.5,
                         .geometry = Geometry{.to_ras = {-1, 0, 0, 0, 0, 1.5, 0, 0, 0, 0, 5, 0}}};
  const Recipe recipe = {.orient = "PRS",
                         .reader = Reader::kNibabel,
                         .axes = "kji",
                         .steps = recipe_of({{"rule", "nnunet"}}).steps,
                         .intensity = {{Intensity::Kind::kZScoreInMask}},
                         .spacing = {3, 0.9, 1.2},
                         .rule = Rule::kNnUnet};
  const Prepared prepared = prepare(device, {{"scan"}, {volume}}, {}, recipe, {}, {});
  const auto [depth, height, width] = prepared.voxels.extents;
  const Grid sums = device.allocate(DType::kF32, 3, prepared.voxels.extents, "sums");
  device.clear(sums);
  const auto weights = device.upload(std::vector<float>(64, 0.5F));
  for (const Grid& scores : {prepared.voxels, prepared.voxels.flipped(2)}) {
    device.run(voxels::Blend{scores.view,
                             sums.view,
                             {2, depth, height, width},
                             0,
                             depth,
                             {weights.get(), weights.get(), weights.get()}});
  }
  Labeller labeller(device, prepared, kji, labelling, nullptr);
  const ScoreSums scores = {sums, static_cast<const float*>(sums.channel(2).view.origin)};
  labeller.activate(scores, 0, depth);
  labeller.label(scores, {}, {5, 37, 7});
  return {device.download(sums), labeller.finish()};
}

TEST(VoxelDevice, TheGpuGivesWhatTheCpuGives) {
  VoxelDevice host({.device = DeviceKind::kCpu});
  VoxelDevice gpu(rig().gpu, *rig().compiler, rig().cache_folder);
  const std::vector<Labelling> labellings = {
      {.classes = 2},
      {.classes = 2, .activates = true},
      {.classes = 2, .regions = {3, 5}, .order = {1, 0}, .activates = true, .threshold = 0.4}};
  for (const Labelling& each : labellings)
    EXPECT_EQ(difference(through_all_steps(gpu, each), through_all_steps(host, each)), "");
}

int flag_after_blending(VoxelDevice& device, float last_score) {
  std::vector<float> values(size_t{2} * 70, 1);
  values.back() = last_score;
  const Grid scores = Grid::dense(device.upload(values), DType::kF32, 2, {1, 1, 70});
  const Grid sums = device.allocate(DType::kF32, 3, scores.extents, "sums");
  const Grid flag = device.allocate(DType::kI32, 1, {1, 1, 1}, "flag");
  device.clear(sums);
  device.clear(flag);
  const auto weights = device.upload(std::vector<float>(70, 0.5F));
  device.run(voxels::Blend{.scores = scores.view,
                           .sums = sums.view,
                           .extents = {2, 1, 1, 70},
                           .ring = 1,
                           .profiles = {weights.get(), weights.get(), weights.get()},
                           .not_finite = static_cast<int*>(flag.view.origin)});
  return static_cast<int>(device.download(flag).integer(0));
}

TEST(VoxelDevice, BlendingNoticesAScoreThatIsNotFinite) {
  VoxelDevice gpu(rig().gpu, *rig().compiler, rig().cache_folder);
  EXPECT_EQ(flag_after_blending(gpu, -3e38F), 0);
  for (const float score : {NAN, INFINITY, -INFINITY})
    EXPECT_EQ(flag_after_blending(gpu, score), 1);
}

TEST(VoxelDevice, SixteenBitFloatsRoundAsEverywhereElse) {
  for (uint32_t bits = 0; bits < 0x7bff; ++bits) {
    const float value = from_f16_bits(bits);
    voxels::Half half(-value);
    ASSERT_EQ(half.bits, bits | 0x8000);
    ASSERT_EQ(static_cast<float>(half), -value);
    const float between = (value + from_f16_bits(bits + 1)) / 2;
    ASSERT_EQ(voxels::Half(between).bits, to_f16_bits(between));
    ASSERT_EQ(voxels::BrainFloat(between).bits, to_bf16_bits(between));
  }
}

TEST(VoxelDevice, NvrtcCompilesEveryStep) {
  std::unique_ptr<cuda::Compiler> compiler;
  try {
    compiler = cuda::open_nvrtc(75, 0);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  for (const std::string& source : voxel_kernel_sources())
    EXPECT_FALSE(compiler->compile(source).empty());
}

}  // namespace
}  // namespace cuboid::test
