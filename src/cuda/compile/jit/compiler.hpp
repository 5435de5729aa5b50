#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"

namespace cuboid::cuda {

class Gpu;

// How the source of a plugin's kernel starts. Its faults are not ours.
constexpr std::string_view kPluginPreamble = "namespace plugin {";

// Before this version of CUDA, only the portable kernels compile.
constexpr int kFirstWithCpp17 = 11000;

struct KernelHeader {
  const char* name;
  const char* text;
};

// The files of src/cuda/kernels, embedded by the build.
std::span<const KernelHeader> kernel_headers();
// Those that `source` includes, directly or not.
std::vector<KernelHeader> headers_of(std::string_view source);

// A function from a kernel's source to its code, for one architecture. Safe to call from threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  virtual std::string identity() const = 0;  // all else that affects the code
  virtual int cuda_version() const = 0;      // 13000 for 13.0
  virtual Bytes compile(const std::string& source) const = 0;
};

// Finds an NVRTC that knows the architecture and whose code a driver for `driver_version` can load
// (0: any). Fails with kDevice, saying how to install one.
std::unique_ptr<Compiler> open_nvrtc(int capability, int driver_version);
std::unique_ptr<Compiler> open_nvrtc(const Gpu& gpu);

}  // namespace cuboid::cuda
