#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/ops.hpp"

// A tactic looks at one layer at one shape, and makes a kernel for it or says why it cannot.
namespace cuboid::cpu {

class WeightCache;
struct Neighbours;

constexpr int64_t kCacheLineBytes = 64;

// A dense row-major tensor.
struct Operand {
  DType type = DType::kF32;
  Extents extents;
  const Tensor* constant = nullptr;  // set for a constant of the graph

  int64_t count() const { return element_count(extents); }
  int64_t bytes() const;
};

// The outputs have elements, and so have the inputs of every op but Concat.
struct Problem {
  const Op* op = nullptr;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Expr epilogue;
  std::vector<Operand> epilogue_operands;
  std::span<const int64_t> symbols;
  int threads = 1;
  WeightCache* weights = nullptr;
  const Neighbours* neighbours = nullptr;
  double network_multiplications = 0;  // of all its convolutions
  bool allows_bf16 = false;            // for the operands of its products

  template <typename T>
  const T& as() const {
    return std::get<T>(*op);
  }
  // The operands of the epilogue as a Map: the op's own result comes first.
  std::vector<Operand> epilogue_inputs() const;
};

struct Arguments {
  std::span<const void* const> reads;  // the inputs, then the epilogue's operands
  std::span<void* const> outputs;
  std::byte* scratch = nullptr;  // aligned to a cache line
  // So is each thread's own memory. That is the same in every layer, and so stays in its cache.
  std::byte* thread_memories = nullptr;
  int64_t thread_stride_bytes = 0;

  std::byte* thread_memory(int thread) const {
    return thread_memories + (thread * thread_stride_bytes);
  }
  const float* floats(size_t index) const { return static_cast<const float*>(reads[index]); }
  float* output_floats(size_t index = 0) const { return static_cast<float*>(outputs[index]); }
};

// Belongs to one executor. Making one does all the planning, so that running only computes.
class Kernel {
 public:
  // The output may start so far before this read, which it then overwrites as it goes.
  struct Lead {
    int read = 0;
    int64_t bytes = 0;
  };

  struct Traits {
    int64_t scratch_bytes = 0;
    int64_t thread_bytes = 0;       // for each thread
    bool applies_epilogue = false;  // else a Map follows, in place
    std::vector<int> overwritable;  // reads that may lie exactly where the output does
    std::vector<Lead> leads;
    double inner_flops = 0;  // of the layers that it runs in turn
    std::string detail;      // for reports
  };

  virtual ~Kernel() = default;
  virtual void run(const Arguments& arguments) = 0;
  const Traits& traits() const { return traits_; }

 protected:
  Traits traits_;
};

// With no reason, the layer is just not of the tactic's kind, and reports do not mention it.
struct Declined {
  std::string reason;
};

struct Offer {
  Offer(Declined why) : declined(std::move(why)) {}  // NOLINT(google-explicit-constructor)
  template <typename T>
  Offer(std::unique_ptr<T> made)  // NOLINT(google-explicit-constructor)
      : kernel(std::move(made)) {}

  std::unique_ptr<Kernel> kernel;
  Declined declined;
};

}  // namespace cuboid::cpu
