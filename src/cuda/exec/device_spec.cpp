#include "cuda/exec/device_spec.hpp"

namespace cuboid::cuda {

DeviceSpec typical_device(int capability) {
  using enum DType;
  const std::vector<DType> half = {kI8, kU8, kF16};
  const std::vector<DType> all = {kI8, kU8, kF16, kBF16, kF32};
  constexpr Features kTuring = {.may_lack_tensor_cores = true};
  constexpr Features kAmpere = {.async_copies = true};
  constexpr Features kHopper = {.async_copies = true, .wgmma = true, .early_starts = true};
  constexpr Features kBlackwell = {.async_copies = true, .early_starts = true};
  // Hopper's rates were fitted to timings. The others follow from NVIDIA's figures for the GPU
  // named, but for their launch times. The L2 rates are guesses. GeForce cards halve the rate of
  // mma.sync when it sums in FP32, which the driver does not tell.
  // clang-format off
  const std::vector<DeviceSpec> generations = {
  //  sm  SMs  shared      MHz   bytes/us launch L2  FP32 tensor mma
    { 50,  64,  48 << 10, {1400, 0.70e6, 2.5,   32, 256,    0,   0}, {},     {}},
    { 70,  80,  48 << 10, {1400, 0.90e6, 2.5,   32, 128,    0,   0}, {},     {}},          // V100
    { 75,  40,  64 << 10, {1400, 0.32e6, 2.5,   32, 128, 1024,   4}, half,   kTuring},     // T4
    { 80, 108, 164 << 10, {1400, 1.55e6, 2.5,   48, 128, 2048,   2}, all,    kAmpere},     // A100
    { 86,  82, 100 << 10, {1700, 0.93e6, 2.5,   32, 256, 1024,   8}, all,    kAmpere},     // RTX 3090
    { 87,  16, 164 << 10, {1300, 0.20e6, 2.5,   32, 256, 2048,   2}, all,    kAmpere},     // AGX Orin
    { 89, 128, 100 << 10, {2500, 1.00e6, 2.5,   32, 256, 1024,   8}, all,    kAmpere},     // RTX 4090
    { 90, 132, 228 << 10, {1700, 3.20e6, 1.2,   64, 256, 4096, 1.7}, all,    kHopper},     // H100
    {100, 148, 228 << 10, {1800, 7.70e6, 1.2,   64, 256, 8192, 1.7}, all,    kBlackwell},  // B200
    {120, 170, 100 << 10, {2400, 1.79e6, 1.2,   32, 256, 1024,   8}, all,    kBlackwell},  // RTX 5090
  };
  // clang-format on
  DeviceSpec device =
      *std::find_if(generations.rbegin(), generations.rend() - 1,
                    [&](const DeviceSpec& row) { return row.capability <= capability; });
  device.capability = capability;
  return device;
}

}  // namespace cuboid::cuda
