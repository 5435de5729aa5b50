#pragma once

// The marching convolution's producer for a thin input. It makes each plane from blocks of voxels,
// where they lie, so the input needs no pass of its own. Warpgroups take turns at the planes.
// Layer: kHaloH, kHaloW, kLoadsTogether, kPhases, kSheetUnits, kVectors, in, stride.
#include "conv/block_of_voxels.cuh"
#include "conv/fragments.cuh"
#include "conv/marching/marching_tiles.cuh"

constexpr bool kUsesCopyEngine = false;
constexpr int kTeamThreads = 128, kTeams = (Layer::kThreads - kConsumerThreads) / kTeamThreads;
static_assert(Layer::kPhases == 1 && Layer::stride(2) == 1 &&
                  BlockOfVoxels::kUnits == Layer::kVectors,
              "The blocks must leave no stride, and be the channels.");

DEVICE void gather_plane(const Layer& layer, Index sample, const Stretch& stretch, int d,
                         Shared& shared, const Ring& ring) {
  constexpr int kVoxels = Layer::kHaloH * Layer::kHaloW, kTogether = Layer::kLoadsTogether;
  const u32 thread = u32(thread_index()) % kTeamThreads;
  UNROLL
  for (int first = 0; first < kVoxels; first += kTogether * kTeamThreads) {
    BlockOfVoxels blocks[kTogether];
    UNROLL
    for (int i = 0; i < kTogether; ++i) {
      const u32 voxel = first + i * kTeamThreads + thread;
      blocks[i].load(layer, sample,
                     {d, input_at(layer, stretch, 1, voxel / Layer::kHaloW),
                      input_at(layer, stretch, 2, voxel % Layer::kHaloW)},
                     voxel < kVoxels);
    }
    await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
    UNROLL
    for (int i = 0; i < kTogether * Layer::kVectors; ++i) {
      const u32 voxel = first + i / Layer::kVectors * kTeamThreads + thread;
      const int vector = i % Layer::kVectors;
      Unit unit = blocks[i / Layer::kVectors].unit(vector);
      round_operands(X(), unit.words);
      if (voxel < kVoxels) shared.planes[ring.stage][vector * Layer::kSheetUnits + voxel] = unit;
    }
  }
  publish_shared_writes();
  arrive(&shared.full[ring.stage]);
}

DEVICE void produce(const Layer& layer, Shared& shared, const Share& share, int team) {
  Ring ring;
  u32 turn = 0;
  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    NO_UNROLL
    for (int plane = 0; plane < plane_count(stretch); ++plane) {
      const int d = depth_of(layer, stretch, plane);
      if (!is_within(d, layer.in(0))) continue;
      if (kTeams == 1 || turn++ % kTeams == team)
        gather_plane(layer, share.sample, stretch, d, shared, ring);
      ring.advance();
    }
  }
}
