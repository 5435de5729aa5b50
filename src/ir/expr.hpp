#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"

namespace cuboid {

// Engine files store these numbers: append only. Arguments have the result's type, except for
// kCast, the comparisons, kIsNan and kSelect's condition. Integers wrap around.
enum class ScalarOp : uint8_t {
  kOperand,
  kConstant,
  kCast,  // float to integer truncates and saturates, NaN gives 0; to bool is x != 0
  // One argument, any number.
  kNeg,
  kAbs,
  kSign,
  // One argument, floats.
  kFloor,
  kCeil,
  kRound,  // ties to even
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,
  kSoftplus,
  kIsNan,
  kNot,  // logical on bool, bitwise on integers; so are kAnd, kOr and kXor
  // Two arguments.
  kAdd,
  kSub,
  kMul,
  kDiv,        // integers truncate, and x / 0 is 0
  kMod,        // has the divisor's sign; an integer x mod 0 is 0
  kRemainder,  // has the dividend's sign, like fmod
  kPow,        // on integers, a negative exponent gives the truncated quotient
  kMin,        // NaN wins, as in kMax
  kMax,
  kEqual,
  kLess,
  kLessEqual,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,  // a count outside the type's width shifts everything out
  kShiftRight,
  // Three arguments: condition, then, else.
  kSelect,
};

int arity(ScalarOp op);
std::string_view name_of(ScalarOp op);

struct Instruction {
  ScalarOp op = ScalarOp::kConstant;
  DType type = DType::kF32;
  std::array<int, 3> arguments = {};  // earlier instructions
  int64_t integer = 0;                // kOperand: its index; kConstant: an integer or bool value
  double real = 0;                    // kConstant of a float type, already rounded to that type

  bool operator==(const Instruction&) const = default;
};

// A scalar expression as straight-line code, whose last instruction is the result. Each builder
// appends an instruction, checks its types and returns its index.
struct Expr {
  std::vector<Instruction> code;

  int operand(int index, DType type);
  int real(double value, DType type);  // any type: converted as kCast would
  int integer(int64_t value, DType type);
  int cast(int argument, DType type);
  int apply(ScalarOp op, int a, int b = -1, int c = -1);
  // Appends `other`, reading instruction operands[i] in place of its operand i.
  int splice(const Expr& other, std::span<const int> operands);

  // Only what `result` needs, with repeats and casts to the same type removed.
  Expr simplified(int result) const;

  bool empty() const { return code.empty(); }
  DType type() const { return code.back().type; }
  std::string to_text() const;  // "max(add($0, $1), 0)"
  bool operator==(const Expr&) const = default;
};

// Fails unless every instruction is well formed and reads operands of these types.
void verify(const Expr& expr, std::span<const DType> operand_types);

}  // namespace cuboid
