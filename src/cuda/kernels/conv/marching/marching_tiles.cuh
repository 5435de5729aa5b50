#pragma once

// How the marching convolution deals out its work, and what it keeps in shared memory.
// Layer: Half, kBlockGroups, kChunkVectors, kConsumers, kFilterTiles, kGroupFilters, kPhases,
// kSharedBytes, kSheetUnits, kSlots, kStages, kSteps, kTileH, kTileW, kVectors, dilation, line,
// pad, stride, tiles, workers.
#include "conv/hopper.cuh"

typedef Layer::Half Half;
constexpr int kConsumerThreads = 128 * Layer::kConsumers;
constexpr int kGroups = Layer::kBlockGroups;  // of a block, each with kFilters filters
constexpr int kFilters = Layer::kGroupFilters, kSlots = Layer::kSlots, kColumns = kSlots * kFilters;
constexpr int kStages = Layer::kStages;
constexpr int kPhaseUnits = Layer::kSteps * 2 * kColumns;  // of weights

// A plane is a sheet for each chunk of kChunkVectors x 8 channels and each phase of the stride
// along W. A sheet is [kHaloH][kPhaseW][kChunkVectors] units.
constexpr int kChunks = (Layer::kVectors + Layer::kChunkVectors - 1) / Layer::kChunkVectors;
constexpr int kSheets = kChunks * Layer::stride(2), kStageUnits = kSheets * Layer::kSheetUnits;

struct Shared {
  Unit planes[kStages][kStageUnits];
  Unit weights[kGroups][Layer::kPhases * kPhaseUnits];
  Sums<f32> of_warp[kConsumerThreads / 32][kGroups * kFilters];
  u64 full[kStages];
  u64 empty[kStages];
  u64 turn[Layer::kConsumers];
  u64 has_weights;
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The planes and weights must fit the launch's shared memory.");
static_assert(kColumns % 8 == 0 && kColumns <= 256,
              "wgmma takes a multiple of 8 columns, up to 256.");
static_assert(Layer::kTileH % 8 == 0 && Layer::kTileW % 8 == 0 &&
                  Layer::kTileH * Layer::kTileW / 64 % Layer::kConsumers == 0,
              "A tile must be patches of 8 x 8, equally many for each consumer.");

struct Share {
  int filter_tile;
  int worker;
  Index sample;
  Index begin;
  Index end;
};

DEVICE Share share_of_block(const Layer& layer) {
  Share share;
  int rest = block_index();
  share.filter_tile = take(rest, Layer::kFilterTiles);
  share.worker = take(rest, layer.workers());
  share.sample = rest;
  share.begin = Index(i64(share.worker) * layer.line() / layer.workers());
  share.end = Index(i64(share.worker + 1) * layer.line() / layer.workers());
  return share;
}

// A stretch of one column.
struct Stretch {
  int first[3];  // its first output
  int count;     // of output planes
};

DEVICE Stretch stretch_at(const Layer& layer, Index at, Index end) {
  Stretch stretch;
  Index rest = at;
  const int plane = take(rest, layer.tiles(0));
  stretch.count = int(smaller<Index>(layer.tiles(0) - plane, end - at));
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    const int lattice = take(rest, Layer::dilation(axis));
    const int within =
        axis == 0 ? plane
                  : take(rest, layer.tiles(axis)) * (axis == 1 ? Layer::kTileH : Layer::kTileW);
    stretch.first[axis] = within * Layer::dilation(axis) + lattice;
  }
  return stretch;
}

// The input position `steps` into the halo. An axis has a stride or a dilation, never both.
DEVICE int input_at(const Layer& layer, const Stretch& stretch, int axis, int steps) {
  return stretch.first[axis] * Layer::stride(axis) + steps * Layer::dilation(axis) -
         layer.pad(axis);
}
