#include "cuda/compile/device_spec.hpp"

namespace cuboid::cuda {

DeviceSpec typical_device(int capability) {
  constexpr int64_t kKiB = 1024;
  switch (capability) {
    case 75:
      return {capability, 40, 64 * kKiB};
    case 80:
      return {capability, 108, 164 * kKiB};
    case 87:
      return {capability, 16, 164 * kKiB};
    case 90:
      return {capability, 132, 228 * kKiB};
    default:
      return {capability, 64, (capability < 75 ? 48 : 100) * kKiB};
  }
}

}  // namespace cuboid::cuda
