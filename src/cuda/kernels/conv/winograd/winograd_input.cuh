// The four points of Winograd's F(2,3) along one axis, from the four inputs under each pair of
// outputs. They are halved, so that none overflows.
// Layer: Source, kAxis, kParts, kWidth, in, input_fixed, input_value, pad, part, part_depth,
// part_pitch, point_step, points, rows, vectors, voxels, y, y_pitch.
#include "common/threads.cuh"

DEVICE const Layer::Source* voxel_at(const Layer& layer, Index sample, int d, int h, int w) {
  int part = 0;
  UNROLL
  for (int i = 0; i + 1 < Layer::kParts; ++i) {
    if (part < i || d < layer.part_depth(i)) continue;
    d -= layer.part_depth(i);
    ++part;
  }
  const Index voxel = ((sample * layer.part_depth(part) + d) * layer.in(1) + h) * layer.in(2) + w;
  return layer.part(part) + voxel * layer.part_pitch(part);
}

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth, kAxis = Layer::kAxis;
  await_earlier_kernels();
  Index row = global_thread();
  const Index channel = take(row, layer.vectors()) * kWidth;
  if (row >= layer.rows()) return;
  Index sample = row;
  int at[3];
  UNROLL
  for (int axis = 2; axis >= 0; --axis) at[axis] = take(sample, layer.points(axis));
  const int first = 2 * at[kAxis] - layer.pad(kAxis);
  Vector<Layer::Source, kWidth> inputs[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    at[kAxis] = smaller(larger(first + i, 0), layer.in(kAxis) - 1);
    inputs[i] = load_vector<kWidth>(voxel_at(layer, sample, at[0], at[1], at[2]) + channel);
  }
  const auto fixed = layer.input_fixed<kWidth>(sample * layer.voxels(), channel);
  f32 points[4][kWidth];
  UNROLL
  for (int lane = 0; lane < kWidth; ++lane) {
    f32 half[4];
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const f32 value = layer.input_value(inputs[i][lane], fixed, lane);
      half[i] = is_within(first + i, layer.in(kAxis)) ? 0.5f * value : 0;
    }
    points[0][lane] = half[1] + half[2];
    points[1][lane] = half[2] - half[1];
    points[2][lane] = half[0] - half[2];
    points[3][lane] = half[3] - half[1];
  }
  UNROLL
  for (int i = 0; i < 4; ++i) {
    store_vector<kWidth>(layer.y() + i * layer.point_step() + row * layer.y_pitch() + channel,
                         points[i]);
  }
}
