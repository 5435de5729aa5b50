#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/tensor.hpp"
#include "cpu/onednn/post_ops.hpp"

// All that cuboid asks of oneDNN, the same for its versions 2 and 3. Everything is float32.
namespace cuboid::cpu::onednn {

// Extents are in oneDNN's order, with the channels before the spatial axes; strides say how they
// lie.
struct Array {
  Extents extents;
  Extents strides;
};

struct Request {
  enum class Kind : uint8_t { kConvolution, kTransposedConvolution, kMatMul };
  Kind kind = Kind::kConvolution;
  Array source;
  Array weights;
  Array result;
  Extents strides;
  Extents dilations;  // 1 is none
  Extents pads_before;
  Extents pads_after;
  bool has_bias = false;
  std::vector<PostOp> post_ops;  // a residual is what the result holds beforehand
};

struct Implementation {
  std::string name;
  int64_t scratch_bytes = 0;
};

// Made and run under one ThreadScope's count of threads.
class Primitive {
 public:
  struct Pointers {
    const void* source = nullptr;
    const void* weights = nullptr;  // packed, for a convolution
    const void* bias = nullptr;
    void* result = nullptr;
    void* scratch = nullptr;
  };

  // With the first of oneDNN's implementations that `accepts`; null when there is none.
  static std::unique_ptr<Primitive> create(
      const Request& request, const std::function<bool(const Implementation&)>& accepts);

  virtual ~Primitive() = default;
  virtual const Implementation& implementation() const = 0;
  virtual std::string weights_layout() const = 0;  // equal for equal layouts
  virtual int64_t packed_weights_bytes() const = 0;
  virtual void pack_weights(const void* weights, void* target) = 0;
  virtual void run(const Pointers& pointers) = 0;
};

}  // namespace cuboid::cpu::onednn
