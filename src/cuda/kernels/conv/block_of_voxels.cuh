#pragma once

// A block of neighbours of a thin input of any layout, as the channels of one voxel, padded to
// units. That takes the stride out of a convolution. For an integer one, it is also quantised.
// Layer: Y, block, block_pad, block_stride, input_fixed, input_value, kThinChannels, kZeroPoint,
// thin, thin_extent, thin_stride.

struct BlockOfVoxels {
  static constexpr int kLanes =
      Layer::block(0) * Layer::block(1) * Layer::block(2) * Layer::kThinChannels;
  static constexpr int kUnitLanes = sizeof(Unit) / sizeof(Layer::Y);
  static constexpr int kUnits = (kLanes + kUnitLanes - 1) / kUnitLanes;
  f32 values[kUnits * kUnitLanes];

  // `at` counts blocks.
  DEVICE void load(const Layer& layer, Index sample, const int (&at)[3], bool exists = true) {
    UNROLL
    for (int lane = 0; lane < kUnits * kUnitLanes; ++lane) {
      int within = lane;
      Index offset =
          sample * layer.thin_stride(0) + take(within, Layer::kThinChannels) * layer.thin_stride(4);
      bool inside = exists && lane < kLanes;
      UNROLL
      for (int axis = 2; axis >= 0; --axis) {
        const int position = at[axis] * Layer::block_stride(axis) - layer.block_pad(axis) +
                             take(within, Layer::block(axis));
        inside &= is_within(position, layer.thin_extent(axis));
        offset += position * layer.thin_stride(axis + 1);
      }
      values[lane] = lane < kLanes ? Layer::kZeroPoint : 0;
      if (inside)
        values[lane] =
            layer.input_value(widen(layer.thin()[offset]), layer.input_fixed<1>(0, 0), 0);
    }
  }

  DEVICE Unit unit(int index) const {
    Vector<Layer::Y, kUnitLanes> narrowed;
    narrowed.assign(values + index * kUnitLanes);
    Unit result;
    memcpy(&result, &narrowed, sizeof(result));
    return result;
  }
};
