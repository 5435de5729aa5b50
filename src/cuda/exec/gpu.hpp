#pragma once

#include <memory>
#include <string>

#include "cuda/exec/device_spec.hpp"
#include "cuda/exec/driver.hpp"
#include "runtime/backend.hpp"

namespace cuboid::cuda {

// One GPU, through its primary context or the caller's, so that other libraries' pointers work
// here.
class Gpu final : public Device, public std::enable_shared_from_this<Gpu> {
 public:
  // Makes the GPU's context current on this thread while it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) noexcept;
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    bool is_entered() const { return pushed_; }  // not once its owner has destroyed the context

   private:
    const Gpu& gpu_;
    bool pushed_;
  };

  // While it lives, this thread may allocate and wait, though the caller captures a graph on some
  // stream.
  class BesideCapture {
   public:
    explicit BesideCapture(const Gpu& gpu) noexcept : driver_(gpu.driver()) { exchange(); }
    ~BesideCapture() { exchange(); }
    BesideCapture(const BesideCapture&) = delete;
    BesideCapture& operator=(const BesideCapture&) = delete;

   private:
    void exchange() {
      if (driver_.exchange_capture_mode != nullptr) driver_.exchange_capture_mode(&mode_);
    }

    const Driver& driver_;
    int mode_ = kRelaxedCapture;
  };

  // `borrowed` is a context on that GPU. Null stands for the primary one.
  Gpu(std::shared_ptr<const Driver> driver, int ordinal, Handle borrowed = nullptr);
  // In this thread's current context. Where there is none, it is the first GPU.
  static std::shared_ptr<Gpu> current(std::shared_ptr<const Driver> driver);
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

  bool is_capturing(Handle stream) const;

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
  Handle context_;
  bool is_borrowed_;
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
