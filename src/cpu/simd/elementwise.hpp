#pragma once

#include <cstdint>

namespace cuboid::cpu::simd {

// As the ScalarOps of these names, in the order of their arity. Truth is 1 and falsehood 0.
enum class VectorOp : uint8_t {
  kCopy,
  kNeg,
  kAbs,
  kSign,
  kFloor,
  kCeil,
  kRound,
  kTruncate,  // NaN gives 0
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kSigmoid,
  kSoftplus,
  kGelu,   // x * 0.5 * (erf(x / sqrt(2)) + 1)
  kSwish,  // x * sigmoid(x)
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kMulAdd,
  kSelect,
};

// Arguments beyond the op's arity are not read. The result may be one of the arguments.
void apply(VectorOp op, const float* a, const float* b, const float* c, float* result,
           int64_t count);

}  // namespace cuboid::cpu::simd
