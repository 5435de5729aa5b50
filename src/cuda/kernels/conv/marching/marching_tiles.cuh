#pragma once

// What the marching convolution keeps in shared memory.
// Layer: X, kBlockGroups, kChunkVectors, kConsumers, kGroupFilters, kPhases, kRelays, kSharedBytes,
// kSheetUnits, kSlots, kStages, kSteps, kTileH, kTileW, kVectors, stride.
#include "conv/hopper.cuh"
#include "conv/march.cuh"

typedef Layer::X X;
constexpr int kConsumerThreads = 128 * Layer::kConsumers;
constexpr int kGroups = Layer::kBlockGroups;  // of a block, each with kFilters filters
constexpr int kFilters = Layer::kGroupFilters, kSlots = Layer::kSlots, kColumns = kSlots * kFilters;
constexpr int kStages = Layer::kStages;
constexpr int kPhaseUnits = Layer::kSteps * 2 * kColumns;  // of weights

// A plane is a sheet for each chunk of kChunkVectors vectors and each phase of the stride
// along W. A sheet is [kHaloH][kPhaseW][kChunkVectors] units.
constexpr int kChunks = (Layer::kVectors + Layer::kChunkVectors - 1) / Layer::kChunkVectors;
constexpr int kSheets = kChunks * Layer::stride(2), kStageUnits = kSheets * Layer::kSheetUnits;

DEVICE int plane_count(const Stretch& stretch) {
  return (stretch.count + kSlots - 1) * Layer::kPhases;
}

struct Shared {
  Unit planes[kStages][kStageUnits];
  Unit weights[kGroups][Layer::kPhases * kPhaseUnits];
  Sums<f32> of_warp[kConsumerThreads / 32][kGroups * kFilters];
  u64 full[kStages];
  u64 empty[kStages];
  u64 turn[Layer::kConsumers];
  u64 has_weights;
  u64 relayed[larger(Layer::kRelays, 1)];
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The planes and weights must fit the launch's shared memory.");
static_assert(kColumns % 8 == 0 && kColumns <= 256,
              "wgmma takes a multiple of 8 columns, up to 256.");
static_assert(Layer::kTileH % 8 == 0 && Layer::kTileW % 8 == 0 &&
                  Layer::kTileH * Layer::kTileW / 64 % Layer::kConsumers == 0,
              "A tile must be patches of 8 x 8, equally many for each consumer.");
