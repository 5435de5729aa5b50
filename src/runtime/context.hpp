#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/tensor.hpp"
#include "runtime/counts.hpp"
#include "runtime/engine.hpp"
#include "runtime/states.hpp"

namespace cuboid {

// The outputs of one run on the host, and the pointers to them and to its inputs.
struct HostTensors {
  std::vector<Tensor> outputs;
  std::vector<const void*> input_pointers;
  std::vector<void*> output_pointers;

  Bindings bindings() const { return {input_pointers, output_pointers}; }
};

// The shapes, states and working memory of one caller of an engine. Not for two threads at once.
class Context {
 public:
  explicit Context(std::shared_ptr<const Engine> engine);

  const Engine& engine() const { return *engine_; }

  // One shape per input. Shapes that the signature refuses leave the earlier ones bound.
  void bind(std::span<const Extents> inputs);
  bool is_bound() const { return is_bound_; }
  const std::vector<Extents>& input_extents() const;
  const std::vector<Extents>& output_extents() const;  // a counted one at its bound
  // As the last finished run left them.
  const std::vector<Extents>& result_extents() const;

  // The next run starts from states of zeros, as the first does.
  void reset() { states_.reset(); }

  // On device memory. The run may outlast the call; finish() waits for it and reports its faults.
  void enqueue(const Bindings& device_memory, Stream stream);
  void finish(Stream stream);

  // On host memory, and complete on return. On a GPU it copies through staging buffers, which the
  // first call after a bind allocates.
  void run(const Bindings& host_memory);
  std::vector<Tensor> run(std::span<const Tensor> inputs);  // prepares them first

  // Binds the tensors' shapes and allocates the outputs. The types must be the signature's.
  HostTensors prepare(std::span<const Tensor> inputs);

  // The steps of run(), for timing them apart. upload() returns the device's view of the tensors,
  // which lasts until the next bind; on the CPU that is `host_memory` itself.
  Bindings upload(const Bindings& host_memory);
  void download(const Bindings& host_memory);

  std::vector<LayerReport> profile(const Bindings& device_memory);
  int64_t activation_bytes() const;
  int64_t input_and_output_bytes() const;

 private:
  // The inputs or the outputs, at the bound shapes.
  struct Side {
    std::vector<Extents> extents;
    std::vector<int64_t> sizes_bytes;
    std::vector<void*> staging;
  };

  static Side side_of(const std::vector<Port>& ports, std::span<const int64_t> symbols);
  void require_bound() const;
  void check(const Bindings& bindings) const;
  void allocate_staging();

  std::shared_ptr<const Engine> engine_;
  std::unique_ptr<Executor> executor_;
  States states_;
  CountBuffer counts_;
  bool is_bound_ = false;
  Side inputs_;
  Side outputs_;
  std::vector<Extents> results_;
  std::shared_ptr<void> staging_;
};

}  // namespace cuboid
