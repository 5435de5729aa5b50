#pragma once

// How a kernel that marches tiles along the depth deals out its work. The columns of all tiles form
// one line, cut evenly among the workers. A dilated axis is walked as separate lattices.
// Layer: kFilterTiles, kPhases, kTileH, kTileW, dilation, line, pad, stride, tiles, workers.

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

// The depth of a stretch's input planes, of which each output plane needs kPhases more.
DEVICE int depth_of(const Layer& layer, const Stretch& stretch, int plane) {
  return input_at(layer, stretch, 0,
                  plane / Layer::kPhases * Layer::stride(0) + plane % Layer::kPhases);
}
