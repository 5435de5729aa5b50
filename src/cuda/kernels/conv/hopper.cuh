#pragma once

// What the wgmma kernels share.
// Layer: X, kConsumerRegisters, kProducerRegisters, kStages.

// The elements of a tensor map in a unit. It sees bytes in pairs.
constexpr int kMapLanes = 16 / larger<int>(sizeof(Layer::X), 2);

// A K-major matrix in shared memory, made of cores of 8 rows by 16 bytes. Without a swizzle,
// `depth_step` bytes lead to the next core along the depth; `row_step` always leads 8 rows down.
DEVICE constexpr u64 matrix_layout(int depth_step, int row_step, int swizzle_bytes = 0) {
  const u64 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : swizzle_bytes == 32 ? 3 : 0;
  return u64(depth_step >> 4) << 16 | u64(row_step >> 4) << 32 | mode << 62;
}

// Adding matrix_layout(), and an offset in units of 16 bytes, gives a descriptor.
DEVICE u32 matrix_start(const void* shared) { return (shared_address(shared) & 0x3ffff) >> 4; }

DEVICE u64 descriptor(u32 start, u64 layout) {
  return (layout & ~u64(0xffffffffu)) | (start + u32(layout));
}

template <typename Sum, int kSets, int kSums>
DEVICE void pin_all(Sum (&sums)[kSets][kSums]) {
  UNROLL
  for (int i = 0; i < kSets * kSums; ++i) pin(sums[i / kSums][i % kSums]);
}

template <typename T, int kCount>
DEVICE void pin_all(T (&values)[kCount]) {
  UNROLL
  for (auto& value : values) pin(value);
}

// A position in a ring of stages.
struct Ring {
  int stage = 0;
  int parity = 0;

  DEVICE void advance() {
    if (++stage < Layer::kStages) return;
    stage = 0;
    parity ^= 1;
  }
};

// Producers need few registers, and consumers many. A count of 0 leaves them as they are.
DEVICE void become_producer() {
  if constexpr (Layer::kProducerRegisters > 0) give_up_registers<Layer::kProducerRegisters>();
}
DEVICE void become_consumer() {
  if constexpr (Layer::kProducerRegisters > 0) take_registers<Layer::kConsumerRegisters>();
}
