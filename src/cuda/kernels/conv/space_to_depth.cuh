// Prepares a thin input for tensor cores: converts it from any layout, moves blocks of neighbours
// into the channels so that a strided convolution loses its stride, and pads the channels to units.
// It also quantises, for an integer convolution. A thread makes one whole voxel, so neighbouring
// threads read neighbouring inputs.
// Layer: Y, block, in, input_fixed, input_value, kChannels, kZeroPoint, out, pad, samples, stride,
// x, x_stride, y.
#include "common/threads.cuh"

KERNEL(Layer::kThreads, 1) {
  constexpr int kLanes = Layer::block(0) * Layer::block(1) * Layer::block(2) * Layer::kChannels;
  constexpr int kUnitLanes = sizeof(Unit) / sizeof(Layer::Y);
  constexpr int kPadded = (kLanes + kUnitLanes - 1) / kUnitLanes * kUnitLanes;
  await_earlier_kernels();
  const Index voxel = global_thread();
  Index sample = voxel;
  int corner[3];
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    corner[axis] = take(sample, layer.out(axis)) * Layer::stride(axis) - layer.pad(axis);
  }
  if (sample >= layer.samples()) return;
  f32 values[kPadded] = {};
  UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    int within = lane;
    Index offset = sample * layer.x_stride(0) + take(within, Layer::kChannels) * layer.x_stride(4);
    bool inside = true;
    UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      const int position = corner[axis] + take(within, Layer::block(axis));
      inside &= is_within(position, layer.in(axis));
      offset += position * layer.x_stride(axis + 1);
    }
    values[lane] = Layer::kZeroPoint;
    if (inside)
      values[lane] = layer.input_value(widen(layer.x()[offset]), layer.input_fixed<1>(0, 0), 0);
  }
  auto* y = reinterpret_cast<Layer::Y*>(layer.y()) + voxel * kPadded;
  UNROLL
  for (int lane = 0; lane < kPadded; lane += kUnitLanes)
    store_vector<kUnitLanes>(y + lane, values + lane);
}
