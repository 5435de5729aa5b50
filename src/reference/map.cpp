#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.hpp"
#include "reference/elements.hpp"
#include "reference/operations.hpp"
#include "reference/strided.hpp"

namespace cuboid::reference {
namespace {

constexpr int64_t kBlockElements = 512;

// One instruction's results for a block of elements; only the list for its type is in use.
struct Register {
  DType type = DType::kF32;
  std::vector<double> reals;
  std::vector<int64_t> integers;

  template <typename T>
  T* as() {
    if constexpr (std::is_floating_point_v<T>) {
      return reals.data();
    } else {
      return reinterpret_cast<T*>(integers.data());
    }
  }
};

struct Step {
  ScalarOp op;
  Register& result;
  Register& a;
  Register& b;
  Register& c;
  int64_t count;

  template <typename In, typename Out = In, typename Function>
  void unary(Function function) const {
    std::transform(a.as<In>(), a.as<In>() + count, result.as<Out>(), function);
  }
  template <typename In, typename Out = In, typename Function>
  void binary(Function function) const {
    std::transform(a.as<In>(), a.as<In>() + count, b.as<In>(), result.as<Out>(), function);
  }
};

using RealFunction = double (*)(double);

RealFunction real_function(ScalarOp op) {
  using enum ScalarOp;
  // clang-format off
  switch (op) {
    case kNeg: return [](double x) { return -x; };
    case kAbs: return [](double x) { return std::abs(x); };
    case kSign: return [](double x) { return x > 0 ? 1 : (x < 0 ? -1 : x); };
    case kFloor: return [](double x) { return std::floor(x); };
    case kCeil: return [](double x) { return std::ceil(x); };
    case kRound: return [](double x) { return std::rint(x); };
    case kSqrt: return [](double x) { return std::sqrt(x); };
    case kExp: return [](double x) { return std::exp(x); };
    case kExpm1: return [](double x) { return std::expm1(x); };
    case kLog: return [](double x) { return std::log(x); };
    case kLog1p: return [](double x) { return std::log1p(x); };
    case kSin: return [](double x) { return std::sin(x); };
    case kCos: return [](double x) { return std::cos(x); };
    case kTan: return [](double x) { return std::tan(x); };
    case kAsin: return [](double x) { return std::asin(x); };
    case kAcos: return [](double x) { return std::acos(x); };
    case kAtan: return [](double x) { return std::atan(x); };
    case kSinh: return [](double x) { return std::sinh(x); };
    case kCosh: return [](double x) { return std::cosh(x); };
    case kTanh: return [](double x) { return std::tanh(x); };
    case kAsinh: return [](double x) { return std::asinh(x); };
    case kAcosh: return [](double x) { return std::acosh(x); };
    case kAtanh: return [](double x) { return std::atanh(x); };
    case kErf: return [](double x) { return std::erf(x); };
    case kSigmoid: return [](double x) { return 1 / (1 + std::exp(-x)); };
    case kSoftplus:
      return [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
    default: fail(ErrorKind::kInternal, "internal error: {} does not take floats", name_of(op));
  }
  // clang-format on
}

void run_on_reals(const Step& step) {
  switch (step.op) {
    case ScalarOp::kIsNan:
      return step.unary<double, int64_t>([](double x) { return std::isnan(x); });
    case ScalarOp::kSub:
      return step.binary<double>([](double x, double y) { return x - y; });
    case ScalarOp::kDiv:
      return step.binary<double>([](double x, double y) { return x / y; });
    case ScalarOp::kMod:
      return step.binary<double>([](double x, double y) {
        const double rest = std::fmod(x, y);
        if (rest == 0) return std::copysign(0.0, y);
        return (rest < 0) != (y < 0) ? rest + y : rest;
      });
    case ScalarOp::kRemainder:
      return step.binary<double>([](double x, double y) { return std::fmod(x, y); });
    case ScalarOp::kPow:
      return step.binary<double>([](double x, double y) { return std::pow(x, y); });
    default:
      return step.unary<double>(real_function(step.op));
  }
}

template <typename T>
T negated(T x) {
  return static_cast<T>(0 - static_cast<uint64_t>(x));
}

template <typename T>
bool is_negative(T x) {
  return std::is_signed_v<T> && static_cast<int64_t>(x) < 0;
}

// Dividing the lowest int64 by -1 traps.
template <typename T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

template <typename T>
T remainder_of(T x, T y) {
  return y == 0 || is_minus_one(y) ? 0 : x % y;
}

template <typename T>
T power_of(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return 0;
  T power = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) power = product_of(power, base);
    base = product_of(base, base);
  }
  return power;
}

template <typename T>
void run_on_integers(const Step& step) {
  const auto width = static_cast<uint64_t>(8 * size_bytes(step.a.type));
  switch (step.op) {
    case ScalarOp::kNeg:
      return step.unary<T>(negated<T>);
    case ScalarOp::kAbs:
      return step.unary<T>([](T x) { return is_negative(x) ? negated(x) : x; });
    case ScalarOp::kSign:
      return step.unary<T>([](T x) { return is_negative(x) ? -1 : (x != 0 ? 1 : 0); });
    case ScalarOp::kIsNan:
      return step.unary<T>([](T) { return 0; });
    case ScalarOp::kNot:
      return step.unary<T>(
          [mask = step.a.type == DType::kBool ? T{1} : ~T{0}](T x) { return x ^ mask; });
    case ScalarOp::kSub:
      return step.binary<T>([](T x, T y) { return sum_of(x, negated(y)); });
    case ScalarOp::kDiv:
      return step.binary<T>([](T x, T y) -> T {
        if (y == 0) return 0;
        return is_minus_one(y) ? negated(x) : x / y;
      });
    case ScalarOp::kMod:
      return step.binary<T>([](T x, T y) {
        const T rest = remainder_of(x, y);
        return rest != 0 && is_negative(rest) != is_negative(y) ? rest + y : rest;
      });
    case ScalarOp::kRemainder:
      return step.binary<T>(remainder_of<T>);
    case ScalarOp::kPow:
      return step.binary<T>(power_of<T>);
    case ScalarOp::kAnd:
      return step.binary<T>([](T x, T y) { return x & y; });
    case ScalarOp::kOr:
      return step.binary<T>([](T x, T y) { return x | y; });
    case ScalarOp::kXor:
      return step.binary<T>([](T x, T y) { return x ^ y; });
    case ScalarOp::kShiftLeft:
      return step.binary<uint64_t>([=](uint64_t x, uint64_t y) { return y < width ? x << y : 0; });
    case ScalarOp::kShiftRight:
      return step.binary<T>([=](T x, T y) -> T {
        if (static_cast<uint64_t>(y) < width) return x >> y;
        return is_negative(x) ? -1 : 0;
      });
    default:
      fail(ErrorKind::kInternal, "internal error: {} does not take integers", name_of(step.op));
  }
}

template <typename T>
void run_cast(const Step& step) {
  const DType type = step.result.type;
  if (type == DType::kBool) return step.unary<T, int64_t>([](T x) { return x != 0; });
  // Straight to float: by way of double, a large integer would be rounded twice.
  if (type == DType::kF32) return step.unary<T, double>([](T x) { return static_cast<float>(x); });
  if (is_float(type)) return step.unary<T, double>([](T x) { return static_cast<double>(x); });
  if constexpr (std::is_floating_point_v<T>) {
    const int64_t lowest = lowest_integer(type);
    const uint64_t highest = highest_integer(type);
    step.unary<double, uint64_t>([=](double x) -> uint64_t {
      if (std::isnan(x)) return 0;
      if (x <= static_cast<double>(lowest)) return lowest;
      if (x >= static_cast<double>(highest)) return highest;
      return x < 0 ? static_cast<uint64_t>(static_cast<int64_t>(x)) : static_cast<uint64_t>(x);
    });
  } else {
    step.unary<T>([](T x) { return x; });
  }
}

// T is the wide type of the arguments, or for kSelect that of the result.
template <typename T>
void run(const Step& step) {
  switch (step.op) {
    case ScalarOp::kCast:
      return run_cast<T>(step);
    case ScalarOp::kAdd:
      return step.binary<T>([](T x, T y) { return sum_of(x, y); });
    case ScalarOp::kMul:
      return step.binary<T>([](T x, T y) { return product_of(x, y); });
    case ScalarOp::kMin:
      return step.binary<T>([](T x, T y) { return min_of(x, y); });
    case ScalarOp::kMax:
      return step.binary<T>([](T x, T y) { return max_of(x, y); });
    case ScalarOp::kEqual:
      return step.binary<T, int64_t>([](T x, T y) { return x == y; });
    case ScalarOp::kLess:
      return step.binary<T, int64_t>([](T x, T y) { return x < y; });
    case ScalarOp::kLessEqual:
      return step.binary<T, int64_t>([](T x, T y) { return x <= y; });
    case ScalarOp::kSelect:
      for (int64_t i = 0; i < step.count; ++i) {
        step.result.as<T>()[i] = (step.a.integers[i] != 0 ? step.b : step.c).as<T>()[i];
      }
      return;
    default:
      if constexpr (std::is_floating_point_v<T>) {
        run_on_reals(step);
      } else {
        run_on_integers<T>(step);
      }
  }
}

template <typename T>
void read_block(const Tensor& operand, Walk& walk, int64_t count, T* target) {
  const int64_t element_bytes = size_bytes(operand.type());
  while (count > 0) {
    const int64_t length = std::min(count, walk.run_length());
    const std::byte* source = operand.bytes().data() + (walk.offset() * element_bytes);
    if (walk.run_stride() == 0) {
      load(operand.type(), source, 1, target);
      std::fill_n(target + 1, length - 1, *target);
    } else {
      load(operand.type(), source, length, target);
    }
    walk.advance(length);
    target += length;
    count -= length;
  }
}

// Calls `work` with the register's elements.
template <typename Work>
void with_lanes(Register& values, const Work& work) {
  if (is_float(values.type)) {
    work(values.reals.data());
  } else {
    work(values.integers.data());
  }
}

void run_instruction(const Instruction& instruction, Register& result,
                     std::vector<Register>& registers, int64_t count) {
  const auto argument = [&](int i) -> Register& {
    return i < arity(instruction.op) ? registers[instruction.arguments[i]] : result;
  };
  const Step step{instruction.op, result, argument(0), argument(1), argument(2), count};
  with_wide_type(instruction.op == ScalarOp::kSelect ? result.type : step.a.type,
                 [&]<typename T>(T) { run<T>(step); });
  with_lanes(result, [&](auto* lanes) { narrow(result.type, lanes, count); });
}

int operand_as_double(Expr& expr, const Call& call, int index) {
  return expr.cast(expr.operand(index, call.inputs[index].type()), DType::kF64);
}

}  // namespace

Tensor compute_map(const Expr& expr, std::span<const Tensor> operands, const Extents& extents) {
  Tensor result(expr.type(), extents);
  const int64_t block = std::min(kBlockElements, result.count());
  std::vector<Register> registers(expr.code.size());
  std::vector<std::optional<Walk>> walks(expr.code.size());
  for (size_t i = 0; i < expr.code.size(); ++i) {
    const Instruction& instruction = expr.code[i];
    registers[i].type = instruction.type;
    if (is_float(instruction.type)) {
      registers[i].reals.assign(block, instruction.real);
    } else {
      registers[i].integers.assign(block, instruction.integer);
    }
    if (instruction.op == ScalarOp::kOperand) {
      walks[i].emplace(extents, broadcast_strides(operands[instruction.integer].extents()));
    }
  }

  for (int64_t done = 0; done < result.count(); done += block) {
    const int64_t count = std::min(block, result.count() - done);
    for (size_t i = 0; i < expr.code.size(); ++i) {
      const Instruction& instruction = expr.code[i];
      if (instruction.op == ScalarOp::kOperand) {
        with_lanes(registers[i], [&](auto* lanes) {
          read_block(operands[instruction.integer], *walks[i], count, lanes);
        });
      } else if (instruction.op != ScalarOp::kConstant) {
        run_instruction(instruction, registers[i], registers, count);
      }
    }
    std::byte* target = result.mutable_data<std::byte>() + (done * size_bytes(result.type()));
    with_lanes(registers.back(), [&](auto* lanes) { store(result.type(), lanes, count, target); });
  }
  return result;
}

Tensor compute(const Map& op, const Call& call) {
  return compute_map(op.expr, call.inputs, call.extents);
}

Tensor compute(const Quantize& op, const Call& call) {
  Expr expr;
  const int x = operand_as_double(expr, call, 0);
  const int scale = operand_as_double(expr, call, 1);
  const int zero_point = operand_as_double(expr, call, 2);
  // The quotient is rounded to the scale's type first, which decides the ties.
  const int quotient = expr.cast(expr.apply(ScalarOp::kDiv, x, scale), call.inputs[1].type());
  int level = expr.apply(ScalarOp::kRound, expr.cast(quotient, DType::kF64));
  level = expr.apply(ScalarOp::kAdd, level, zero_point);
  level = expr.apply(ScalarOp::kMax, level, expr.integer(op.lowest, DType::kF64));
  level = expr.apply(ScalarOp::kMin, level, expr.integer(op.highest, DType::kF64));
  return compute_map(expr.simplified(expr.cast(level, op.type)), call.inputs, call.extents);
}

}  // namespace cuboid::reference
