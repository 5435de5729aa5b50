#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/tensor.hpp"
#include "runtime/engine.hpp"

namespace cuboid {

bool is_counted(const Signature& signature, int output);
// Fails unless the counts agree with the ports of a whole signature.
void verify_counts(const Signature& signature);

// The start of `bounded`, which may be longer.
Tensor with_extents(const Tensor& bounded, const Extents& extents);
// What a context would give, from all the outputs of a graph.
std::vector<Tensor> cut_to_counts(const Counts& counts, std::vector<Tensor> outputs);

// A context's own output, in which a run leaves the Counts of its signature.
class CountBuffer {
 public:
  explicit CountBuffer(const Engine& engine);

  // Lasts until the next call.
  Bindings appended_to(const Bindings& bindings);
  // These two wait for the default stream only.
  void check() const;
  void cut(std::vector<Extents>& outputs) const;

 private:
  std::vector<int64_t> read() const;

  const Engine* engine_;
  std::shared_ptr<void> memory_;
  std::vector<void*> outputs_;
};

}  // namespace cuboid
