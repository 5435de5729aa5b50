#pragma once

#include <functional>
#include <map>
#include <vector>

#include "cuda/compile/codegen/view.hpp"

namespace cuboid::cuda {

// Every buffer and constant that any tactic of a build may want. Nothing is made here: the plan
// keeps those that the chosen tactics use.
class Workspace {
 public:
  View dense(DType type, Shape shape);
  View padded(DType type, Shape shape, int64_t multiple = kChannelPadding);
  View callers(Address::Space space, int index, const TensorType& type);
  View constant(const Tensor& value);
  // Dense, and made only when needed.
  View lazy_constant(DType type, const Extents& extents, std::function<Bytes()> make);
  int new_region() { return region_count_++; }

  const Dim& buffer_bytes(int index) const { return buffers_bytes_[index]; }
  // Of the whole buffer, input or output that `view` lies in.
  const Dim& bytes_of(const View& view) const;
  Bytes make_weights(int index) const { return weights_[index](); }

 private:
  View buffer(DType type, Shape shape, const Dim& pitch);

  std::vector<Dim> buffers_bytes_;
  std::map<std::pair<Address::Space, int>, Dim> callers_bytes_;
  std::vector<std::function<Bytes()>> weights_;
  int region_count_ = 0;
};

}  // namespace cuboid::cuda
