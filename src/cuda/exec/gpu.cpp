#include "cuda/exec/gpu.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace cuboid::cuda {

// A failed push shows in the next call, which then finds no context.
Gpu::Scope::Scope(const Gpu& gpu) noexcept
    : gpu_(gpu), pushed_(gpu.driver_->push_context(gpu.context_) == kSuccess) {}

Gpu::Scope::~Scope() {
  Handle popped = nullptr;
  if (pushed_) gpu_.driver_->pop_context(&popped);
}

Gpu::Gpu(std::shared_ptr<const Driver> driver, int ordinal, Handle borrowed)
    : driver_(std::move(driver)),
      ordinal_(ordinal),
      context_(borrowed),
      is_borrowed_(borrowed != nullptr) {
  const Driver& cu = *driver_;
  int count = 0;
  cu.check(cu.device_count(&count), "counting GPUs");
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorKind::kDevice, "there is no cuda:{}; the driver sees {} GPU(s), counted from 0",
         ordinal, count);
  }
  cu.check(cu.device(&device_, ordinal), "opening the GPU");
  std::array<char, 256> name = {};
  cu.check(cu.device_name(name.data(), name.size() - 1, device_), "asking the GPU's name");
  name_ = name.data();
  capability_ = (10 * attribute(DeviceAttribute::kMajor)) + attribute(DeviceAttribute::kMinor);
  real_capability_ = capability_;
  if (cu.acted_capability != 0) {
    capability_ = cu.acted_capability;
    name_ += text(" as sm_{}", capability_);
  }
  multiprocessors_ = attribute(DeviceAttribute::kMultiprocessors);
  cu.check(cu.version(&driver_version_), "asking the driver's version");
  if (!is_borrowed_) cu.check(cu.retain_context(&context_, device_), "creating a context");
}

std::shared_ptr<Gpu> Gpu::current(std::shared_ptr<const Driver> driver) {
  const Driver& cu = *driver;
  Handle context = nullptr;
  if (cu.current_context != nullptr && cu.context_device != nullptr)
    cu.check(cu.current_context(&context), "asking for the current context");
  int ordinal = 0;  // a device's handle is its ordinal
  if (context != nullptr) cu.check(cu.context_device(&ordinal), "asking for the current GPU");
  return std::make_shared<Gpu>(std::move(driver), ordinal, context);
}

Gpu::~Gpu() {
  if (!is_borrowed_) driver_->release_context(device_);
}

bool Gpu::is_capturing(Handle stream) const {
  // The default stream is never captured, and asking about it can spoil another's capture.
  if (stream == nullptr || driver_->is_capturing == nullptr) return false;
  int status = 0;
  driver_->check(driver_->is_capturing(stream, &status), "asking about the stream");
  return status != 0;
}

int Gpu::attribute(DeviceAttribute which) const {
  int value = 0;
  driver_->check(driver_->device_attribute(&value, which, device_), "asking about the GPU");
  return value;
}

DeviceSpec Gpu::spec() const {
  DeviceSpec spec = typical_device(capability_);
  const DeviceSpec real = typical_device(real_capability_);
  spec.multiprocessors = multiprocessors_;
  spec.rates = real.rates;
  // Within a generation, memory is about as much faster as the GPU is larger.
  spec.rates.bytes_per_us *= multiprocessors_ / static_cast<double>(real.multiprocessors);
  return spec;
}

Peaks Gpu::peaks(const Arithmetic& arithmetic) const {
  const DeviceSpec device = spec();
  const DType operands = arithmetic.operands;
  const double flops_per_cycle =
      arithmetic.is_reduced() && device.has_mma(operands)
          ? device.rates.tensor_flops_per_cycle * 2 / static_cast<double>(size_bytes(operands))
          : device.rates.fp32_flops_per_cycle;
  const double hertz = 1e3 * attribute(DeviceAttribute::kClockKilohertz);
  // Memory moves data on both edges of its clock.
  const double transfers = 2e3 * attribute(DeviceAttribute::kMemoryClockKilohertz);
  return {.flops_per_second = hertz * multiprocessors_ * flops_per_cycle,
          .bytes_per_second = transfers * attribute(DeviceAttribute::kMemoryBusBits) / 8};
}

std::string Gpu::id() const { return text("cuda:{}", ordinal_); }

std::shared_ptr<void> Gpu::allocate(int64_t bytes) {
  const Scope scope(*this);
  DevicePointer pointer = 0;
  const Status status = driver_->allocate(&pointer, std::max<int64_t>(bytes, 1));
  if (status == kStatusOutOfMemory) {
    size_t free = 0;
    size_t total = 0;
    driver_->memory_info(&free, &total);
    fail(ErrorKind::kOutOfMemory,
         "{} is out of memory: {} is needed, and {} of {} is free; try a smaller input or batch, "
         "--precision fp16, or --device cpu",
         name_, byte_size_text(static_cast<double>(bytes)),
         byte_size_text(static_cast<double>(free)), byte_size_text(static_cast<double>(total)));
  }
  driver_->check(status, "allocating memory");
  return {reinterpret_cast<void*>(pointer), [gpu = shared_from_this()](void* memory) {
            const Scope inner(*gpu);
            if (inner.is_entered()) gpu->driver_->free(device_pointer(memory));
          }};
}

int64_t Gpu::free_bytes() const {
  const Scope scope(*this);
  size_t free = 0;
  size_t total = 0;
  driver_->check(driver_->memory_info(&free, &total), "asking about the GPU's memory");
  return static_cast<int64_t>(free);
}

void Gpu::upload(void* target, const void* host_source, int64_t bytes) {
  if (bytes == 0) return;
  const Scope scope(*this);
  driver_->check(driver_->upload(device_pointer(target), host_source, bytes), "copying to the GPU");
  // A copy from pageable memory returns once it is staged, which another stream could overtake.
  driver_->check(driver_->synchronize_stream(nullptr), "copying to the GPU");
}

void Gpu::download(void* host_target, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const Scope scope(*this);
  driver_->check(driver_->download(host_target, device_pointer(source), bytes),
                 "copying from the GPU");
}

std::shared_ptr<void> Gpu::own(Handle handle, Status (*release)(Handle)) {
  return {handle, [gpu = shared_from_this(), release](Handle owned) {
            const Scope scope(*gpu);
            if (scope.is_entered()) release(owned);
          }};
}

std::vector<double> Gpu::time(const std::function<void()>& work, int repeats) {
  const Scope scope(*this);
  const Driver& cu = *driver_;
  std::vector<std::shared_ptr<void>> events;
  for (int i = 0; i < 2 * repeats; ++i) {
    Handle event = nullptr;
    cu.check(cu.create_event(&event, 0), "creating an event");
    events.push_back(own(event, cu.destroy_event));
  }
  for (size_t i = 0; i < events.size(); i += 2) {
    cu.check(cu.record_event(events[i].get(), nullptr), "timing");
    work();
    cu.check(cu.record_event(events[i + 1].get(), nullptr), "timing");
  }
  cu.check(cu.synchronize_stream(nullptr), "running kernels");
  std::vector<double> times;
  for (size_t i = 0; i < events.size(); i += 2) {
    float milliseconds = 0;
    cu.check(cu.elapsed_milliseconds(&milliseconds, events[i].get(), events[i + 1].get()),
             "timing");
    times.push_back(milliseconds);
  }
  return times;
}

}  // namespace cuboid::cuda
