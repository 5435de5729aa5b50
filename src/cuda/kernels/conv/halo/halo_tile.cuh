#pragma once

// The halo convolution's box of outputs, and the inputs under it in shared memory.
// Layer: kChannels, kChunkVectors, kFilterTiles, kHasPrologue, kLoadsTogether, kRagged,
// kSheetUnits, kSliceW, kZeroPoint, dilation, in, input_fixed, pad, size, stride, tile, tiles,
// voxels, x, x_pitch.
#include "conv/prologue.cuh"
#include "conv/staging.cuh"

// A slice is kSliceW neighbours along W in each of kSliceD planes. A warp's slices follow along H.
constexpr int kSliceW = Layer::kSliceW, kSliceD = 16 / kSliceW;
constexpr int kWarpsW = Layer::tile(2) / kSliceW, kWarpsH = Layer::tile(1) / kSlices;
static_assert((kSliceW == 8 || kSliceW == 16) &&
                  Layer::tile(0) * Layer::tile(1) * Layer::tile(2) == kWarpsDown * kSlices * 16,
              "The warps' slices must make up the box.");

DEVICE constexpr int span_of(int axis, int outputs) {
  return (outputs - 1) * Layer::stride(axis) + (Layer::size(axis) - 1) * Layer::dilation(axis) + 1;
}
constexpr int kHaloH = span_of(1, Layer::tile(1)), kHaloW = span_of(2, Layer::tile(2));
constexpr int kHaloVoxels = span_of(0, Layer::tile(0)) * kHaloH * kHaloW;
constexpr int kChunk = Layer::kChunkVectors, kSheetUnits = Layer::kSheetUnits;
static_assert(kHaloVoxels <= kSheetUnits, "A sheet must hold a unit of each voxel of the halo.");

struct Box {
  int filter_tile;
  int index;  // among all boxes of all samples
  Index sample;
  int first[3];  // output
};

// Neighbours along the depth share most of their halo, so they run together.
DEVICE Box box_of_block(const Layer& layer) {
  Box box;
  int rest = block_index();
  box.filter_tile = take(rest, Layer::kFilterTiles);
  box.index = rest;
  box.first[0] = take(rest, layer.tiles(0)) * Layer::tile(0);
  box.first[2] = take(rest, layer.tiles(2)) * Layer::tile(2);
  box.first[1] = take(rest, layer.tiles(1)) * Layer::tile(1);
  box.sample = rest;
  return box;
}

// Within the box, the output of a row of this warp's first slice.
struct Voxel {
  int d, h, w;
};
DEVICE Voxel voxel_of_row(u32 row) {
  const u32 warp = warp_down();
  return {int(warp / (kWarpsW * kWarpsH) * kSliceD + row / kSliceW),
          int(warp / kWarpsW % kWarpsH * kSlices), int(warp % kWarpsW * kSliceW + row % kSliceW)};
}

// Through registers, so that the prologue applies once per element and the border stays zero. A
// thread takes one vector of channels, of every kRound-th voxel.
DEVICE void load_halo(const Layer& layer, const Box& box, int chunk, Unit* sheets) {
  constexpr int kVectors = kChunk * kParts, kRound = Layer::kThreads / kVectors;
  constexpr int kTogether = Layer::kLoadsTogether;
  const u32 vector = u32(thread_index()) % kVectors, own = u32(thread_index()) / kVectors;
  const int channel = (chunk * kVectors + vector) * kSourceLanes,
            count = Layer::kChannels - channel;
  const bool has_channels = Layer::kChannels % (kChunk * kUnitLanes) == 0 || count > 0;
  const Source* x = layer.x() + box.sample * layer.voxels() * layer.x_pitch() + channel;
  const auto fixed =
      layer.input_fixed<kSourceLanes>(box.sample * layer.voxels(), has_channels ? channel : 0);
  NO_UNROLL
  for (int first = 0; first < kHaloVoxels; first += kTogether * kRound) {
    Unit units[kTogether];
    bool inside[kTogether];
    UNROLL
    for (int i = 0; i < kTogether; ++i) {
      const u32 voxel = first + i * kRound + own;
      const u32 within[3] = {voxel / (kHaloH * kHaloW), voxel / kHaloW % kHaloH, voxel % kHaloW};
      inside[i] = has_channels && voxel < kHaloVoxels;
      Index at = 0;
      UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        const int position = box.first[axis] * Layer::stride(axis) - layer.pad(axis) + within[axis];
        inside[i] &= is_within(position, layer.in(axis));
        at = at * layer.in(axis) + position;
      }
      units[i] = unit_of_bytes(Layer::kZeroPoint);
      if (inside[i]) units[i] = *reinterpret_cast<const Unit*>(x + at * layer.x_pitch());
    }
    // Until here, other warps may still read the last chunk.
    if (first == 0 && chunk > 0) sync_block();
    UNROLL
    for (int i = 0; i < kTogether; ++i) {
      Part part = Part::border();
      if (!Layer::kHasPrologue || inside[i]) part = with_prologue(layer, units[i], fixed, count);
      if (!Layer::kHasPrologue && Layer::kRagged) clear_padding<X>(part, count);
      round_operands(X(), part.words);
      const u32 voxel = first + i * kRound + own;
      if (voxel < kHaloVoxels && (Layer::kThreads % kVectors == 0 || own < kRound))
        *Part::in(sheets + vector / kParts * kSheetUnits + voxel, vector) = part;
    }
  }
}
