#include "base/os/gpu_driver.hpp"

namespace cuboid::os {

const char* gpu_driver_name() { return "nvcuda.dll"; }

std::optional<std::string> advice_on_absent_driver(const std::string& /*root*/) {
  return "if this machine has an NVIDIA GPU, install NVIDIA's driver";
}

std::string advice_on_old_driver(const std::string& /*root*/) {
  return "to update it, install NVIDIA's latest driver";
}

// The causes that cuboid tells apart are all Linux's.
std::optional<std::string> advice_on_driver_status(int /*status*/, const std::string& /*root*/) {
  return std::nullopt;
}

}  // namespace cuboid::os
