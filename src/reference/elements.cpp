#include "reference/elements.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/type_facts.hpp"

namespace cuboid::reference {
namespace {

// Calls `work` with a zero of the stored type and the conversions from and to it.
template <typename Work>
void with_real_codec(DType type, const Work& work) {
  switch (type) {
    case DType::kF32:
      return work(
          float{}, [](float x) { return x; }, [](double x) { return static_cast<float>(x); });
    case DType::kF64:
      return work(double{}, [](double x) { return x; }, [](double x) { return x; });
    default:
      expect(is_half(type), "only floats widen to double");
      return with_codec(type, [&](auto zero, const FloatCodec& codec) {
        work(zero, codec.widen, [&](double x) { return codec.narrow_double(x); });
      });
  }
}

template <typename Stored, typename Work>
void with_plain_codec(const Work& work) {
  work(
      Stored{}, [](Stored x) { return static_cast<int64_t>(x); },
      [](int64_t x) { return static_cast<Stored>(x); });
}

template <typename Work>
void with_integer_codec(DType type, const Work& work) {
  switch (type) {
    case DType::kI8:
      return with_plain_codec<int8_t>(work);
    case DType::kU8:
      return with_plain_codec<uint8_t>(work);
    case DType::kI16:
      return with_plain_codec<int16_t>(work);
    case DType::kU16:
      return with_plain_codec<uint16_t>(work);
    case DType::kI32:
      return with_plain_codec<int32_t>(work);
    case DType::kU32:
      return with_plain_codec<uint32_t>(work);
    case DType::kI64:
    case DType::kU64:
      return with_plain_codec<int64_t>(work);
    case DType::kBool:
      return work(
          uint8_t{}, [](uint8_t x) { return static_cast<int64_t>(x != 0); },
          [](int64_t x) { return static_cast<uint8_t>(x != 0); });
    default:
      expect(false, "only integers and bool widen to int64");
  }
}

template <typename Wide>
auto loader(const std::byte* source, int64_t count, Wide* target) {
  return [=]<typename Stored>(Stored, auto decode, auto) {
    const auto* stored = reinterpret_cast<const Stored*>(source);
    std::transform(stored, stored + count, target, decode);
  };
}

template <typename Wide>
auto storer(const Wide* source, int64_t count, std::byte* target) {
  return [=]<typename Stored>(Stored, auto, auto encode) {
    std::transform(source, source + count, reinterpret_cast<Stored*>(target), encode);
  };
}

template <typename Wide>
auto narrower(Wide* values, int64_t count) {
  return [=](auto, auto decode, auto encode) {
    std::transform(values, values + count, values, [=](Wide x) { return decode(encode(x)); });
  };
}

}  // namespace

void load(DType type, const std::byte* source, int64_t count, double* target) {
  with_real_codec(type, loader(source, count, target));
}

void load(DType type, const std::byte* source, int64_t count, int64_t* target) {
  with_integer_codec(type, loader(source, count, target));
}

void store(DType type, const double* source, int64_t count, std::byte* target) {
  with_real_codec(type, storer(source, count, target));
}

void store(DType type, const int64_t* source, int64_t count, std::byte* target) {
  with_integer_codec(type, storer(source, count, target));
}

void narrow(DType type, double* values, int64_t count) {
  with_real_codec(type, narrower(values, count));
}

void narrow(DType type, int64_t* values, int64_t count) {
  with_integer_codec(type, narrower(values, count));
}

int64_t lowest_integer(DType type) {
  return is_signed_integer(type) ? -static_cast<int64_t>(highest_integer(type)) - 1 : 0;
}

uint64_t highest_integer(DType type) {
  if (type == DType::kBool) return 1;
  return ~uint64_t{0} >> (64 - (8 * size_bytes(type)) + (is_signed_integer(type) ? 1 : 0));
}

}  // namespace cuboid::reference
