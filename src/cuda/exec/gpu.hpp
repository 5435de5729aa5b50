#pragma once

#include <memory>
#include <string>

#include "cuda/exec/device_spec.hpp"
#include "cuda/exec/driver.hpp"
#include "runtime/backend.hpp"

namespace cuboid::cuda {

// One GPU, through its primary context, so that other libraries' pointers work here.
class Gpu final : public Device, public std::enable_shared_from_this<Gpu> {
 public:
  // Makes the GPU's context current on this thread while it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) noexcept;
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Gpu& gpu_;
    bool pushed_;
  };

  Gpu(std::shared_ptr<const Driver> driver, int ordinal);
  ~Gpu() override;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  std::string id() const override;
  std::string name() const override { return name_; }
  std::shared_ptr<void> allocate(int64_t bytes) override;
  int64_t free_bytes() const override;
  void upload(void* target, const void* host_source, int64_t bytes) override;
  void download(void* host_target, const void* source, int64_t bytes) override;
  std::vector<double> time(const std::function<void()>& work, int repeats) override;
  Peaks peaks(const Arithmetic& arithmetic) const override;

  // Owns a handle of this GPU, which `release` gives back with the context current.
  std::shared_ptr<void> own(Handle handle, Status (*release)(Handle));

  const Driver& driver() const { return *driver_; }
  DeviceSpec spec() const;  // if it acts as another, that one's limits at its own rates
  int capability() const { return capability_; }            // 90 for sm_90
  int real_capability() const { return real_capability_; }  // differs if it acts as another
  int multiprocessors() const { return multiprocessors_; }
  int driver_version() const { return driver_version_; }  // 13000 for CUDA 13.0

 private:
  int attribute(DeviceAttribute which) const;

  std::shared_ptr<const Driver> driver_;
  int ordinal_;
  int device_ = 0;
  Handle context_ = nullptr;
  std::string name_;
  int capability_ = 0;
  int real_capability_ = 0;
  int multiprocessors_ = 0;
  int driver_version_ = 0;
};

inline DevicePointer device_pointer(const void* pointer) {
  return reinterpret_cast<DevicePointer>(pointer);
}

}  // namespace cuboid::cuda
