#include "cuda/exec/backend.hpp"

#include "base/error.hpp"
#include "cuda/exec/program.hpp"

namespace cuboid::cuda {

std::optional<std::string> why_no_gpu() {
  try {
    const auto driver = open_driver();
    int count = 0;
    driver->check(driver->device_count(&count), "counting GPUs");
    if (count == 0) return "the NVIDIA driver sees no GPU";
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

namespace {

std::shared_ptr<const Driver> driver_with_gpu() {
  if (const auto reason = why_no_gpu()) {
    fail(ErrorKind::kDevice, "cannot use a GPU: {}; check `nvidia-smi`, or use --device cpu",
         *reason);
  }
  return open_driver();
}

}  // namespace

std::shared_ptr<Device> open_device(int ordinal) {
  return std::make_shared<Gpu>(driver_with_gpu(), ordinal);
}

std::shared_ptr<Device> open_current_device() { return Gpu::current(driver_with_gpu()); }

std::optional<std::string> why_plan_does_not_fit(const StoredPlan& plan, const Device& device) {
  const auto& gpu = dynamic_cast<const Gpu&>(device);
  const Plan target = decode_plan_target(plan);
  if (target.capability != gpu.capability()) {
    return text("it was built for sm_{}, and {} is sm_{}", target.capability, gpu.name(),
                gpu.capability());
  }
  if (target.cuda_version / 1000 > gpu.driver_version() / 1000) {
    return text("it was built with CUDA {}, and this driver is for CUDA {}",
                target.cuda_version / 1000, gpu.driver_version() / 1000);
  }
  return std::nullopt;
}

std::unique_ptr<Program> load_program(const StoredPlan& plan, const Signature& signature,
                                      const std::shared_ptr<Device>& device) {
  return create_program(decode_plan(plan, signature), signature,
                        std::dynamic_pointer_cast<Gpu>(device),
                        decode_state_sizes(plan, signature));
}

std::vector<LayerReport> describe_layers(const StoredPlan& plan, const Signature& signature) {
  return layer_reports(decode_plan(plan, signature));
}

}  // namespace cuboid::cuda
