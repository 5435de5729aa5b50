#pragma once

// Layer: kPadsAreZeros, dilation, in, overhangs, pad, pad_after, size.

enum PoolKind { kMax, kMean, kSum, kIndexOfMax };

// How many taps of a window that starts at `first` count on this axis.
DEVICE int counted_taps(const Layer& layer, int axis, int first) {
  if (!Layer::overhangs(axis)) return Layer::size(axis);
  const int begin = Layer::kPadsAreZeros ? -layer.pad(axis) : 0;
  const int end = layer.in(axis) + (Layer::kPadsAreZeros ? layer.pad_after(axis) : 0);
  const int step = Layer::dilation(axis);
  const int skipped = first < begin ? (begin - first + step - 1) / step : 0;
  const int reached = first < end ? smaller(Layer::size(axis), (end - first + step - 1) / step) : 0;
  return larger(reached - skipped, 0);
}
