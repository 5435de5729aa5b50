#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/type_facts.hpp"
#include "cpu/kernels/map_program.hpp"

namespace cuboid::cpu {
namespace {

// All the registers of one thread, which live on its stack. Each spans two blocks.
constexpr int64_t kRegisterFileFloats = 16384;
// A few of these stay in the L1 cache together.
constexpr int64_t kMaxBlockFloats = 512;
constexpr int64_t kLineFloats = kCacheLineBytes / sizeof(float);

// Calls `work` with a zero of the type's C++ type, which is not a float's.
template <typename Work>
void with_integer_type(DType type, const Work& work) {
  // clang-format off
  switch (type) {
    case DType::kI8: return work(int8_t{});
    case DType::kU8: case DType::kBool: return work(uint8_t{});
    case DType::kI16: return work(int16_t{});
    case DType::kU16: return work(uint16_t{});
    case DType::kI32: return work(int32_t{});
    case DType::kU32: return work(uint32_t{});
    case DType::kI64: return work(int64_t{});
    default: return work(uint64_t{});
  }
  // clang-format on
}

void widen(DType type, const void* base, int64_t offset, int64_t count, float* target) {
  const auto convert = [&]<typename T>(T, auto function) {
    const T* source = static_cast<const T*>(base) + offset;
    std::transform(source, source + count, target, function);
  };
  if (type == DType::kF32) return convert(float{}, [](float x) { return x; });
  if (is_half(type))
    return with_codec(type,
                      [&](auto zero, const FloatCodec& codec) { convert(zero, codec.widen); });
  if (type == DType::kI8 || type == DType::kU8)
    return simd::widen_levels(static_cast<const uint8_t*>(base) + offset, type == DType::kI8,
                              target, count);
  if (type == DType::kBool)
    return convert(uint8_t{}, [](uint8_t x) { return x != 0 ? 1.0F : 0.0F; });
  with_integer_type(
      type, [&]<typename T>(T zero) { convert(zero, [](T x) { return static_cast<float>(x); }); });
}

void narrow(DType type, const float* source, int64_t count, void* base, int64_t offset) {
  const auto convert = [&]<typename T>(T, auto function) {
    std::transform(source, source + count, static_cast<T*>(base) + offset, function);
  };
  if (type == DType::kF32) return convert(float{}, [](float x) { return x; });
  if (is_half(type))
    return with_codec(type,
                      [&](auto zero, const FloatCodec& codec) { convert(zero, codec.narrow); });
  if (size_bytes(type) == 1)
    return simd::narrow_levels(source, static_cast<uint8_t*>(base) + offset, count);
  with_integer_type(type, [&]<typename T>(T zero) {
    convert(zero, [](float x) { return static_cast<T>(static_cast<int32_t>(x)); });
  });
}

// One register, and what it was last filled with.
struct Register {
  float* storage;
  const float* values;
  int64_t pattern_offset;  // of the operand's elements that repeat in `storage`, or -1
};

// The operand's elements for `count` results from `begin` on.
const float* fetch(const MapProgram::Load& load, const void* operand, int64_t begin, int64_t count,
                   int64_t block, Register& target) {
  const reference::Walk::Axis& innermost = load.walk.axis(0);
  if (load.type == DType::kF32 && innermost.stride == 1 && begin + count <= innermost.extent) {
    return static_cast<const float*>(operand) + begin;
  }
  reference::Walk walk = load.walk;
  walk.seek(begin);
  const reference::Walk::Axis& inner = walk.axis(0);
  const reference::Walk::Axis& outer = walk.axis(1);
  if (load.type == DType::kF32 && inner.stride == 1 && walk.run_length() >= count) {
    return static_cast<const float*>(operand) + walk.offset();
  }

  // A scalar or a vector of channels repeats. It is written out once, and read from any phase.
  const int64_t period = inner.stride == 0 ? 1 : inner.extent;
  const int64_t phase = inner.stride == 0 ? 0 : inner.position;
  const bool repeats_outward = inner.stride != 0 && outer.stride == 0;
  const int64_t reach =
      repeats_outward ? ((outer.extent - outer.position) * period) - phase : walk.run_length();
  if ((inner.stride == 0 || repeats_outward) && period <= block && reach >= count) {
    if (target.pattern_offset != walk.offset() - phase) {
      target.pattern_offset = walk.offset() - phase;
      widen(load.type, operand, target.pattern_offset, period, target.storage);
      for (int64_t filled = period; filled < block + period; filled *= 2) {
        std::copy_n(target.storage, std::min(filled, block + period - filled),
                    target.storage + filled);
      }
    }
    return target.storage + phase;
  }

  target.pattern_offset = -1;
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, walk.run_length());
    float* run = target.storage + done;
    widen(load.type, operand, walk.offset(), inner.stride == 0 ? 1 : length, run);
    if (inner.stride == 0) std::fill_n(run + 1, length - 1, *run);
    walk.advance(length);
    done += length;
  }
  return target.storage;
}

}  // namespace

void MapProgram::Step::run(const float* a, const float* b, const float* c, float* target,
                           int64_t count) const {
  if (scalar != nullptr) {
    std::transform(a, a + count, b, target, scalar);
  } else if (quantiser) {
    simd::quantise(*quantiser, a, target, count);
  } else {
    simd::apply(op, a, b, c, target, count);
  }
}

void MapProgram::run(const void* first_operand, std::span<const void* const> other_operands,
                     void* output, int64_t begin, int64_t end) const {
  alignas(kCacheLineBytes) std::array<float, kRegisterFileFloats> file;
  std::array<Register, kMaxRegisters> registers;
  const int64_t room = kRegisterFileFloats / register_count / kLineFloats * kLineFloats;
  // One line more than two blocks, so that the registers do not compete for the same cache sets.
  const int64_t stride = std::min(room, (2 * kMaxBlockFloats) + kLineFloats);
  const int64_t block = std::min(stride / 2 / kLineFloats * kLineFloats, end - begin);
  for (int i = 0; i < register_count; ++i) {
    registers[i] = {&file[i * stride], &file[i * stride], -1};
  }
  for (const Fill& fill : fills) std::fill_n(registers[fill.result].storage, block, fill.value);

  const bool computes_into_output = type == DType::kF32 && !steps.empty();
  for (int64_t at = begin; at < end; at += block) {
    const int64_t count = std::min(block, end - at);
    for (const Load& load : loads) {
      const void* operand = load.operand == 0 ? first_operand : other_operands[load.operand - 1];
      registers[load.result].values =
          fetch(load, operand, at, count, block, registers[load.result]);
    }
    for (const Step& step : steps) {
      const float* a = registers[step.arguments[0]].values;
      const float* b = registers[step.arguments[1]].values;
      float* target = computes_into_output && &step == &steps.back()
                          ? static_cast<float*>(output) + at
                          : registers[step.result].storage;
      step.run(a, b, registers[step.arguments[2]].values, target, count);
    }
    if (!computes_into_output) narrow(type, registers[result].values, count, output, at);
  }
}

}  // namespace cuboid::cpu
