#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "runtime/backend.hpp"

namespace cuboid::cuda {

// Why no GPU can be used ("no NVIDIA driver is installed"), or nothing if one can.
std::optional<std::string> why_no_gpu();

// Fails with kDevice, saying what to do. The functions below take only a device from here.
std::shared_ptr<Device> open_device(int ordinal);
// The same, in the CUDA context that is current on this thread, if there is one.
std::shared_ptr<Device> open_current_device();

// Why `plan` cannot run on `device` ("it was built for sm_80, and ..."), or nothing if it can.
std::optional<std::string> why_plan_does_not_fit(const StoredPlan& plan, const Device& device);

std::unique_ptr<Program> load_program(const StoredPlan& plan, const Signature& signature,
                                      const std::shared_ptr<Device>& device);

// Needs no GPU.
std::vector<LayerReport> describe_layers(const StoredPlan& plan, const Signature& signature);

}  // namespace cuboid::cuda
