#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/dtype.hpp"

// The seam between the runtime and a back end. "Device memory" is host memory on the CPU.
namespace cuboid {

using Stream = void*;  // a CUstream, or null for the default one; the CPU ignores it

// What a device could do at its top clocks. Zero where that is not known.
struct Peaks {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string id() const = 0;    // "cpu", "cuda:0"
  virtual std::string name() const = 0;  // "NVIDIA H100 80GB HBM3"
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  virtual int64_t free_bytes() const = 0;
  // Copies wait for the default stream, and are complete on return.
  virtual void upload(void* target, const void* host_source, int64_t bytes) = 0;
  virtual void download(void* host_target, const void* source, int64_t bytes) = 0;
  // The milliseconds that each of `repeats` calls of `work` takes on the default stream.
  virtual std::vector<double> time(const std::function<void()>& work, int repeats) = 0;
  virtual Peaks peaks(const Arithmetic& /*arithmetic*/) const { return {}; }
};

// One fused layer, for `inspect` and profiles.
struct LayerReport {
  std::string nodes;   // the user's names
  std::string op;      // with its attributes and shapes
  std::string tactic;  // how it is computed
  double flops = 0;
  double bytes = 0;  // the least that it must read and write
  double milliseconds = 0;
};

// Roughly what a run takes at some size, known without allocating anything.
struct Demand {
  double layer_bytes = 0;  // of the layer that reads and writes most
  double operations = 0;   // arithmetic, with each byte that is moved counted as a few

  void add_layer(double bytes, double flops);
};

// Dense row-major tensors in device memory, in the signature's order and types.
struct Bindings {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
};

// The working memory of one caller. Not for two threads at once.
class Executor {
 public:
  virtual ~Executor() = default;

  // Prepares for the symbols' values, which meet the signature's requirements.
  virtual void bind(std::span<const int64_t> symbols) = 0;
  // Starts a run, which on a GPU may outlast the call. Never allocates, compiles or tunes.
  virtual void run(const Bindings& bindings, Stream stream) = 0;
  // Waits for the runs on `stream`, and fails if one of them did (an index out of range).
  virtual void finish(Stream stream) = 0;
  virtual std::vector<LayerReport> profile(const Bindings& bindings) = 0;
  virtual int64_t activation_bytes() const = 0;  // for the bound shape
};

// A graph made ready for one device. Immutable, so threads may share it; it must outlive its
// executors.
class Program {
 public:
  virtual ~Program() = default;

  virtual std::unique_ptr<Executor> create_executor() const = 0;
  virtual std::vector<LayerReport> layers() const = 0;  // without times or counts
  virtual int64_t weight_bytes() const = 0;
  virtual Demand demand(std::span<const int64_t> symbols) const = 0;
};

// A back end's plan as an engine file holds it. Only that back end reads the two byte ranges.
struct StoredPlan {
  std::string backend;       // "cuda"
  std::string architecture;  // "sm_90"
  Bytes description;
  Bytes payload;  // packed weights and code; aligned to 256 bytes in the file
  Precision precision = Precision::kFp32;  // what it computes in
};

}  // namespace cuboid
