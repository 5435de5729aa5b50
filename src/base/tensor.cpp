#include "base/tensor.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/type_facts.hpp"

namespace cuboid {
namespace {

// A byte, since a file may hold other values than 0 and 1.
struct Flag {
  uint8_t byte;
  explicit Flag(double value) : byte(value != 0 ? 1 : 0) {}
  int widened() const { return byte != 0 ? 1 : 0; }
};

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(value.widened());
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

// Calls `visit` with a null pointer to the storage type of `type`, which is no half.
template <typename Visitor>
auto with_storage(DType type, Visitor visit) {
  // clang-format off
  switch (type) {
    case DType::kF32: return visit(static_cast<float*>(nullptr));
    case DType::kF64: return visit(static_cast<double*>(nullptr));
    case DType::kI8: return visit(static_cast<int8_t*>(nullptr));
    case DType::kU8: return visit(static_cast<uint8_t*>(nullptr));
    case DType::kI16: return visit(static_cast<int16_t*>(nullptr));
    case DType::kU16: return visit(static_cast<uint16_t*>(nullptr));
    case DType::kI32: return visit(static_cast<int32_t*>(nullptr));
    case DType::kU32: return visit(static_cast<uint32_t*>(nullptr));
    case DType::kI64: return visit(static_cast<int64_t*>(nullptr));
    case DType::kU64: return visit(static_cast<uint64_t*>(nullptr));
    case DType::kBool: return visit(static_cast<Flag*>(nullptr));
    default: fail(ErrorKind::kInternal, "internal error, please report it: an unknown element type");
  }
  // clang-format on
}

template <typename To>
To load(const Tensor& tensor, int64_t index) {
  expect(index >= 0 && index < tensor.count(), "an element is read inside its tensor");
  if (is_half(tensor.type())) {
    return with_codec(tensor.type(), [&]<typename T>(T, const FloatCodec& codec) {
      return convert<To>(codec.widen(tensor.data<T>()[index]));
    });
  }
  return with_storage(tensor.type(),
                      [&]<typename T>(T*) { return convert<To>(tensor.data<T>()[index]); });
}

template <typename From>
void store(Tensor& tensor, int64_t index, From value) {
  expect(index >= 0 && index < tensor.count(), "an element is written inside its tensor");
  if (is_half(tensor.type())) {
    return with_codec(tensor.type(), [&]<typename T>(T, const FloatCodec& codec) {
      tensor.mutable_data<T>()[index] = codec.narrow_double(static_cast<double>(value));
    });
  }
  with_storage(tensor.type(),
               [&]<typename T>(T*) { tensor.mutable_data<T>()[index] = convert<T>(value); });
}

template <typename From>
Tensor filled(DType type, Extents extents, std::span<const From> values) {
  if (element_count(extents) != std::ssize(values)) {
    fail("the shape {} needs {} values, but there are {}", to_text(extents), element_count(extents),
         values.size());
  }
  Tensor tensor(type, std::move(extents));
  for (int64_t i = 0; i < tensor.count(); ++i) store(tensor, i, values[i]);
  return tensor;
}

int64_t total_bytes(DType type, const Extents& extents) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(extents), size_bytes(type), &bytes)) {
    fail("the shape {} is too large: its size in bytes overflows 64 bits", to_text(extents));
  }
  return bytes;
}

}  // namespace

int64_t element_count(std::span<const int64_t> extents) {
  // Zeros are left out of the product, so that the strides of an empty tensor fit as well.
  int64_t product = 1;
  bool is_empty = false;
  for (const int64_t extent : extents) {
    if (extent < 0) fail("the shape {} has a negative extent", to_text(extents));
    is_empty = is_empty || extent == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product)) {
      fail("the shape {} is too large: its element count overflows 64 bits", to_text(extents));
    }
  }
  return is_empty ? 0 : product;
}

Extents row_major_strides(std::span<const int64_t> extents) {
  Extents strides(extents.size(), 1);
  for (auto axis = std::ssize(extents) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * extents[axis];
  }
  return strides;
}

std::string to_text(std::span<const int64_t> extents) {
  std::vector<std::string> parts;
  for (const int64_t extent : extents) parts.push_back(std::to_string(extent));
  return "[" + join(parts, ",") + "]";
}

Tensor::Tensor(DType type, Extents extents)
    : type_(type), extents_(std::move(extents)), count_(element_count(extents_)) {
  const int64_t size = total_bytes(type_, extents_);
  const auto memory = allocate_bytes(size);
  writable_ = memory.get();
  std::memset(writable_, 0, size);
  bytes_ = Bytes(memory, {writable_, static_cast<size_t>(size)});
}

Tensor::Tensor(DType type, Extents extents, const Bytes& bytes)
    : type_(type), extents_(std::move(extents)), count_(element_count(extents_)) {
  const int64_t size = total_bytes(type_, extents_);
  if (bytes.size() != static_cast<size_t>(size)) {
    fail("{}{} needs {} bytes, but there are {}", name_of(type_), to_text(extents_), size,
         bytes.size());
  }
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % size_bytes(type_) == 0;
  bytes_ = aligned ? bytes : Bytes::copy_of(bytes.data(), bytes.size());
  if (!aligned) release_pages(bytes);
}

Tensor Tensor::of_reals(DType type, Extents extents, std::span<const double> values) {
  return filled(type, std::move(extents), values);
}

Tensor Tensor::of_integers(DType type, Extents extents, std::span<const int64_t> values) {
  return filled(type, std::move(extents), values);
}

Tensor Tensor::reshaped(Extents extents) const {
  if (element_count(extents) != count_) {
    fail("cannot reshape {} to {}: the element counts differ", to_text(extents_), to_text(extents));
  }
  Tensor result = *this;
  result.extents_ = std::move(extents);
  return result;
}

double Tensor::real(int64_t index) const { return load<double>(*this, index); }
int64_t Tensor::integer(int64_t index) const { return load<int64_t>(*this, index); }
void Tensor::set_real(int64_t index, double value) { store(*this, index, value); }
void Tensor::set_integer(int64_t index, int64_t value) { store(*this, index, value); }

std::byte* Tensor::writable() {
  expect(writable_ != nullptr || count_ == 0, "only a writable tensor is written");
  return writable_;
}

}  // namespace cuboid
