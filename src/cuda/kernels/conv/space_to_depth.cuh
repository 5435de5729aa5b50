// Prepares a thin input for tensor cores. A thread makes one whole voxel, so neighbouring threads
// read neighbouring inputs.
// Layer: out, samples, y.
#include "common/threads.cuh"
#include "conv/block_of_voxels.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Index voxel = global_thread();
  Index sample = voxel;
  int at[3];
  UNROLL
  for (int axis = 2; axis >= 0; --axis) at[axis] = take(sample, layer.out(axis));
  if (sample >= layer.samples()) return;
  BlockOfVoxels block;
  block.load(layer, sample, at);
  Unit* y = reinterpret_cast<Unit*>(layer.y()) + voxel * BlockOfVoxels::kUnits;
  UNROLL
  for (int i = 0; i < BlockOfVoxels::kUnits; ++i) y[i] = block.unit(i);
}
