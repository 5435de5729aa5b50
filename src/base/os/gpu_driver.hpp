#pragma once

#include <optional>
#include <string>

// What the system shows of an NVIDIA GPU whose driver fails, and the command that mends it. `root`
// is put before the paths of the system's files.
namespace cuboid::os {

const char* gpu_driver_name();

// The driver's library was not found. Empty if there is no GPU either.
std::optional<std::string> advice_on_absent_driver(const std::string& root = "");
std::string advice_on_old_driver(const std::string& root = "");
// cuInit gave `status`. Empty if the cause is unknown, or if there is no GPU.
std::optional<std::string> advice_on_driver_status(int status, const std::string& root = "");

}  // namespace cuboid::os
