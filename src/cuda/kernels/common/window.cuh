#pragma once

// Layer: kPointwise, kRank, kTransposed, dilation, in, out, overhangs, pad, size, stride.

// Where a window of any rank reads. Voxels count through the samples of a channels-last tensor.
struct Corner {
  int at[Layer::kRank];  // of the window's first tap; may lie in the padding
  Index voxel;           // there; when transposed, the sample's first voxel
};

DEVICE Corner corner_of(const Layer& layer, Index row) {
  Corner corner;
  if (Layer::kPointwise) {
    corner.voxel = row;
    return corner;
  }
  UNROLL
  for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
    const int output = take(row, layer.out(axis));
    corner.at[axis] = Layer::kTransposed ? output + layer.pad(axis)
                                         : output * Layer::stride(axis) - layer.pad(axis);
  }
  corner.voxel = row;
  UNROLL
  for (int axis = 0; axis < Layer::kRank; ++axis) {
    corner.voxel = corner.voxel * layer.in(axis) + (Layer::kTransposed ? 0 : corner.at[axis]);
  }
  return corner;
}

// Returns false where the tap meets padding.
DEVICE bool locate(const Layer& layer, const Corner& corner, int tap, Index& voxel) {
  voxel = corner.voxel;
  if (Layer::kPointwise) return true;
  bool inside = true;
  Index step = 1;
  UNROLL
  for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
    const int reach = take(tap, Layer::size(axis)) * Layer::dilation(axis);
    if (Layer::kTransposed) {
      const int spread = corner.at[axis] - reach, position = spread / Layer::stride(axis);
      inside &= position * Layer::stride(axis) == spread && is_within(position, layer.in(axis));
      voxel += position * step;
    } else {
      if (Layer::overhangs(axis)) inside &= is_within(corner.at[axis] + reach, layer.in(axis));
      voxel += reach * step;
    }
    step *= layer.in(axis);
  }
  return inside;
}
