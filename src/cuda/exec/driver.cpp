#include "cuda/exec/driver.hpp"

#include <charconv>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/os/gpu_driver.hpp"
#include "base/os/libraries.hpp"
#include "cuda/exec/device_spec.hpp"

namespace cuboid::cuda {
namespace {

class Symbols {
 public:
  explicit Symbols(os::Library library) : library_(std::move(library)) {}

  template <typename Function>
  bool optional(Function*& slot, const char* name) const {
    slot = library_.find<Function>(name);
    return slot != nullptr;
  }

  template <typename Function>
  void required(Function*& slot, const char* name) const {
    if (!optional(slot, name)) {
      fail(ErrorKind::kDevice, "the NVIDIA driver is too old (it lacks {}); {}", name,
           os::advice_on_old_driver());
    }
  }

 private:
  os::Library library_;
};

void find_basic_calls(const Symbols& find, Driver& driver) {
  find.required(driver.init, "cuInit");
  find.required(driver.version, "cuDriverGetVersion");
  find.required(driver.error_text, "cuGetErrorString");
  find.required(driver.device_count, "cuDeviceGetCount");
  find.required(driver.device, "cuDeviceGet");
  find.required(driver.device_name, "cuDeviceGetName");
  find.required(driver.device_attribute, "cuDeviceGetAttribute");
  find.required(driver.retain_context, "cuDevicePrimaryCtxRetain");
  if (!find.optional(driver.release_context, "cuDevicePrimaryCtxRelease_v2")) {
    find.required(driver.release_context, "cuDevicePrimaryCtxRelease");
  }
  find.required(driver.push_context, "cuCtxPushCurrent_v2");
  find.required(driver.pop_context, "cuCtxPopCurrent_v2");
  find.required(driver.memory_info, "cuMemGetInfo_v2");
  find.required(driver.allocate, "cuMemAlloc_v2");
  find.required(driver.free, "cuMemFree_v2");
  find.required(driver.allocate_host, "cuMemHostAlloc");
  find.required(driver.free_host, "cuMemFreeHost");
  find.required(driver.host_to_device_pointer, "cuMemHostGetDevicePointer_v2");
  find.required(driver.upload, "cuMemcpyHtoD_v2");
  find.required(driver.download, "cuMemcpyDtoH_v2");
  find.required(driver.copy, "cuMemcpyDtoD_v2");
  find.required(driver.load_module, "cuModuleLoadData");
  find.required(driver.unload_module, "cuModuleUnload");
  find.required(driver.module_function, "cuModuleGetFunction");
  find.required(driver.set_function_attribute, "cuFuncSetAttribute");
  find.required(driver.launch, "cuLaunchKernel");
  find.required(driver.synchronize_stream, "cuStreamSynchronize");
  find.required(driver.create_event, "cuEventCreate");
  find.required(driver.destroy_event, "cuEventDestroy_v2");
  find.required(driver.record_event, "cuEventRecord");
  find.required(driver.elapsed_milliseconds, "cuEventElapsedTime");
}

void find_optional_calls(const Symbols& find, Driver& driver) {
  const bool has_graphs =
      find.optional(driver.create_graph, "cuGraphCreate") &&
      find.optional(driver.destroy_graph, "cuGraphDestroy") &&
      find.optional(driver.add_kernel_node, "cuGraphAddKernelNode") &&
      find.optional(driver.instantiate_graph, "cuGraphInstantiate") &&
      find.optional(driver.destroy_executable, "cuGraphExecDestroy") &&
      find.optional(driver.launch_graph, "cuGraphLaunch") &&
      find.optional(driver.update_kernel_node, "cuGraphExecKernelNodeSetParams");
  if (!has_graphs) driver.create_graph = nullptr;
  find.optional(driver.copy_on_stream, "cuMemcpyDtoDAsync_v2");
  find.optional(driver.current_context, "cuCtxGetCurrent");
  find.optional(driver.context_device, "cuCtxGetDevice");
  find.optional(driver.is_capturing, "cuStreamIsCapturing");
  find.optional(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find.optional(driver.add_edges, "cuGraphAddDependencies_v2");
  find.optional(driver.encode_tiled_map, "cuTensorMapEncodeTiled");
  find.optional(driver.encode_im2col_map, "cuTensorMapEncodeIm2col");
}

void act_as(int capability, Driver& driver) {
  driver.acted_capability = capability;
  const Features features = typical_device(capability).features;
  if (!features.early_starts) driver.add_edges = nullptr;
  if (features.wgmma) return;
  driver.encode_tiled_map = nullptr;
  driver.encode_im2col_map = nullptr;
  if (capability != kJetsonNano) return;
  driver.version = [](int* version) {
    *version = kJetsonNanoDriver;
    return kSuccess;
  };
}

std::string failure_text(const Driver& driver, Status status, std::string_view doing) {
  const char* cause = nullptr;
  driver.error_text(status, &cause);
  return text("the NVIDIA driver failed while {}: {} (error {})", doing,
              cause != nullptr ? cause : "unknown cause", status);
}

[[noreturn]] void fail_with_advice(const std::string& fault,
                                   const std::optional<std::string>& advice) {
  fail(ErrorKind::kDevice, "{}{}", fault, advice ? "; " + *advice : "");
}

}  // namespace

void Driver::check(Status status, std::string_view doing) const {
  if (status == kSuccess) return;
  fail(status == kStatusOutOfMemory ? ErrorKind::kOutOfMemory : ErrorKind::kDevice, "{}",
       failure_text(*this, status, doing));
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

std::shared_ptr<const Driver> open_driver() {
  const os::Library library(os::gpu_driver_name());
  if (library.is_absent()) {
    fail_with_advice(
        text("no NVIDIA driver is installed ({} was not found)", os::gpu_driver_name()),
        os::advice_on_absent_driver());
  }
  if (!library) {
    fail_with_advice(text("the NVIDIA driver cannot be loaded ({})", library.failure()),
                     os::advice_on_absent_driver());
  }
  auto driver = std::make_shared<Driver>();
  find_basic_calls(Symbols(library), *driver);
  find_optional_calls(Symbols(library), *driver);
  if (const std::string acted = Environment::read().acted_gpu; !acted.empty())
    act_as(capability_of(acted), *driver);
  const Status status = driver->init(0);
  if (status != kSuccess) {
    fail_with_advice(status == kStatusNoDevice ? "the NVIDIA driver sees no GPU"
                                               : failure_text(*driver, status, "starting"),
                     os::advice_on_driver_status(status));
  }
  return driver;
}

}  // namespace cuboid::cuda
