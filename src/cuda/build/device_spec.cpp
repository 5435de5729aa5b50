#include "cuda/build/device_spec.hpp"

#include <charconv>

#include "base/error.hpp"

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

int capability_of(std::string_view architecture) {
  constexpr std::string_view kPrefix = "sm_";
  if (architecture.starts_with(kPrefix)) {
    int capability = 0;
    const char* end = architecture.data() + architecture.size();
    const auto parsed = std::from_chars(architecture.data() + kPrefix.size(), end, capability);
    if (parsed.ptr == end && capability >= 50) return capability;
  }
  fail("\"{}\" is not a GPU architecture; write it like sm_75, sm_86 or sm_90", architecture);
}

}  // namespace cuboid::cuda
