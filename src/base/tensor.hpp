#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/dtype.hpp"

namespace cuboid {

using Extents = std::vector<int64_t>;

int64_t element_count(std::span<const int64_t> extents);  // fails on overflow or a negative extent
Extents row_major_strides(std::span<const int64_t> extents);
std::string to_text(std::span<const int64_t> extents);  // "[1,3,16]"

// A dense row-major array on the host. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType type, Extents extents);  // zeros, writable
  // Read-only over `bytes`, which are copied only when misaligned. Fails if the size is wrong.
  Tensor(DType type, Extents extents, const Bytes& bytes);
  static Tensor of_reals(DType type, Extents extents, std::span<const double> values);
  static Tensor of_integers(DType type, Extents extents, std::span<const int64_t> values);

  DType type() const { return type_; }
  const Extents& extents() const { return extents_; }
  int rank() const { return static_cast<int>(extents_.size()); }
  int64_t count() const { return count_; }
  const Bytes& bytes() const { return bytes_; }
  Tensor reshaped(Extents extents) const;
  // Afterwards only its type and extents may be asked for.
  void drop_elements() {
    bytes_ = {};
    writable_ = nullptr;
  }

  template <typename T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes_.data());
  }
  // Only for the code that made a writable tensor, before it shares it.
  template <typename T>
  T* mutable_data() {
    return reinterpret_cast<T*>(writable());
  }

  // One element by flat index, converted from or to the tensor's type as a Cast would.
  double real(int64_t index) const;
  int64_t integer(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);

 private:
  std::byte* writable();

  DType type_ = DType::kF32;
  Extents extents_ = {0};
  int64_t count_ = 0;
  Bytes bytes_;
  std::byte* writable_ = nullptr;
};

}  // namespace cuboid
