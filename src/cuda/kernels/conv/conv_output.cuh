#pragma once

// Layer: kInterleaves, kPhaseFilters, kRank, kRealFilters, crop, interleaved, is_cropped, out,
// phases.
#include "common/output.cuh"

struct Place {
  Index row;
  int channel;
  bool exists;
};

// Where a convolution's row and filter go. A transposed convolution runs as a plain one with a set
// of filters for each phase of its stride, and the phases interleave here.
DEVICE Place place_of(const Layer& layer, Index row, int filter, bool exists) {
  if (!Layer::kInterleaves) return {row, filter, exists};
  int phase = filter;
  int channel = take(phase, Layer::kPhaseFilters);
  Index voxel = 0, step = 1;
  UNROLL
  for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
    const int position = take(row, layer.out(axis)) * Layer::phases(axis) +
                         take(phase, Layer::phases(axis)) - layer.crop(axis);
    if (Layer::is_cropped(axis)) exists &= is_within(position, layer.interleaved(axis));
    voxel += position * step;
    step *= layer.interleaved(axis);
  }
  if (channel >= Layer::kRealFilters) return {0, 0, false};
  // What is left of the phase is the group.
  return {row * step + voxel, phase * Layer::kRealFilters + channel, exists};
}
