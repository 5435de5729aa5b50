#include <chrono>
#include <cstring>

#include "cpu/backend.hpp"
#include "cpu/machine.hpp"

namespace cuboid::cpu {
namespace {

class HostDevice final : public Device {
 public:
  std::string id() const override { return "cpu"; }
  std::string name() const override { return processor_name(); }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    require_memory(static_cast<double>(bytes), "a buffer");
    return allocate_bytes(bytes);
  }

  int64_t free_bytes() const override { return available_memory_bytes(); }

  void upload(void* target, const void* host_source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(target, host_source, bytes);
  }

  void download(void* host_target, const void* source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(host_target, source, bytes);
  }

  std::vector<double> time(const std::function<void()>& work, int repeats) override {
    std::vector<double> milliseconds;
    for (int i = 0; i < repeats; ++i) {
      const auto start = std::chrono::steady_clock::now();
      work();
      const auto elapsed = std::chrono::steady_clock::now() - start;
      milliseconds.push_back(std::chrono::duration<double, std::milli>(elapsed).count());
    }
    return milliseconds;
  }
};

}  // namespace

std::shared_ptr<Device> open_device() { return std::make_shared<HostDevice>(); }

}  // namespace cuboid::cpu
