#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.hpp"
#include "base/type_facts.hpp"
#include "cpu/kernels/gelu_form.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/kernels/quantiser_form.hpp"
#include "reference/elements.hpp"

namespace cuboid::cpu {
namespace {

using simd::VectorOp;
using ScalarFunction = float (*)(float, float);

// What an integer or a bool can be.
struct Bounds {
  double low = 0;
  double high = 0;

  bool contains(Bounds other) const { return low <= other.low && other.high <= high; }
};

constexpr Bounds kExactInFloat = {-0x1p24, 0x1p24};

Bounds bounds_of(DType type) {
  return {static_cast<double>(reference::lowest_integer(type)),
          static_cast<double>(reference::highest_integer(type))};
}

// clang-format off
std::optional<VectorOp> vector_op(ScalarOp op) {
  switch (op) {
    case ScalarOp::kNeg: return VectorOp::kNeg;
    case ScalarOp::kAbs: return VectorOp::kAbs;
    case ScalarOp::kSign: return VectorOp::kSign;
    case ScalarOp::kFloor: return VectorOp::kFloor;
    case ScalarOp::kCeil: return VectorOp::kCeil;
    case ScalarOp::kRound: return VectorOp::kRound;
    case ScalarOp::kSqrt: return VectorOp::kSqrt;
    case ScalarOp::kExp: return VectorOp::kExp;
    case ScalarOp::kExpm1: return VectorOp::kExpm1;
    case ScalarOp::kLog: return VectorOp::kLog;
    case ScalarOp::kLog1p: return VectorOp::kLog1p;
    case ScalarOp::kTanh: return VectorOp::kTanh;
    case ScalarOp::kErf: return VectorOp::kErf;
    case ScalarOp::kSigmoid: return VectorOp::kSigmoid;
    case ScalarOp::kSoftplus: return VectorOp::kSoftplus;
    case ScalarOp::kAdd: return VectorOp::kAdd;
    case ScalarOp::kSub: return VectorOp::kSub;
    case ScalarOp::kMul: return VectorOp::kMul;
    case ScalarOp::kDiv: return VectorOp::kDiv;
    case ScalarOp::kMin: case ScalarOp::kAnd: return VectorOp::kMin;
    case ScalarOp::kMax: case ScalarOp::kOr: return VectorOp::kMax;
    case ScalarOp::kEqual: return VectorOp::kEqual;
    case ScalarOp::kXor: case ScalarOp::kIsNan: return VectorOp::kNotEqual;
    case ScalarOp::kLess: return VectorOp::kLess;
    case ScalarOp::kLessEqual: return VectorOp::kLessEqual;
    case ScalarOp::kSelect: return VectorOp::kSelect;
    default: return std::nullopt;
  }
}

ScalarFunction scalar_function(ScalarOp op) {
  switch (op) {
    case ScalarOp::kSin: return [](float x, float) { return std::sin(x); };
    case ScalarOp::kCos: return [](float x, float) { return std::cos(x); };
    case ScalarOp::kTan: return [](float x, float) { return std::tan(x); };
    case ScalarOp::kAsin: return [](float x, float) { return std::asin(x); };
    case ScalarOp::kAcos: return [](float x, float) { return std::acos(x); };
    case ScalarOp::kAtan: return [](float x, float) { return std::atan(x); };
    case ScalarOp::kSinh: return [](float x, float) { return std::sinh(x); };
    case ScalarOp::kCosh: return [](float x, float) { return std::cosh(x); };
    case ScalarOp::kAsinh: return [](float x, float) { return std::asinh(x); };
    case ScalarOp::kAcosh: return [](float x, float) { return std::acosh(x); };
    case ScalarOp::kAtanh: return [](float x, float) { return std::atanh(x); };
    case ScalarOp::kPow: return [](float x, float y) { return std::pow(x, y); };
    case ScalarOp::kRemainder: return [](float x, float y) { return std::fmod(x, y); };
    case ScalarOp::kMod:
      return [](float x, float y) {
        const float rest = std::fmod(x, y);
        if (rest == 0) return std::copysign(0.0F, y);
        return (rest < 0) != (y < 0) ? rest + y : rest;
      };
    default: return nullptr;
  }
}
// clang-format on

// Null unless `type` is a half. A ScalarFunction holds no data, so each type needs its own.
template <int kNumber = 0>
ScalarFunction rounding_to(DType type) {
  constexpr auto kType = static_cast<DType>(kNumber);
  if (type == kType && is_half(type)) {
    return [](float x, float) {
      const FloatCodec& codec = codec_of(kType);
      return codec.widen(codec.narrow(x));
    };
  }
  if constexpr (kType < kLastType) return rounding_to<kNumber + 1>(type);
  return nullptr;
}

// Finds whether floats can stand for every integer of an expression.
class IntegerCheck {
 public:
  explicit IntegerCheck(const Expr& expr) : code_(expr.code) {}

  std::optional<Declined> run() {
    for (const Instruction& instruction : code_) {
      if (instruction.type == DType::kF64) return Declined{"it computes in float64"};
      const std::optional<Bounds> bounds =
          is_float(instruction.type) ? Bounds{} : infer(instruction);
      if (!bounds || !reads_exactly(instruction)) {
        return Declined{
            text("floats cannot stand for the integers of {}", name_of(instruction.op))};
      }
      bounds_.push_back(*bounds);
    }
    if (!kExactInFloat.contains(bounds_.back())) return Declined{"its result is a wide integer"};
    return std::nullopt;
  }

 private:
  // A wide integer is rounded as it is loaded, which is just what a cast to float32 asks for.
  bool reads_exactly(const Instruction& instruction) const {
    if (instruction.op == ScalarOp::kCast &&
        (instruction.type == DType::kF32 || instruction.type == DType::kBool)) {
      return true;
    }
    return std::all_of(instruction.arguments.begin(),
                       instruction.arguments.begin() + arity(instruction.op),
                       [&](int argument) { return kExactInFloat.contains(bounds_[argument]); });
  }

  std::optional<Bounds> infer(const Instruction& instruction) const {
    const Bounds whole = bounds_of(instruction.type);
    const auto argument = [&](int i) { return bounds_[instruction.arguments[i]]; };
    const auto hull = [](Bounds a, Bounds b) {
      return Bounds{std::min(a.low, b.low), std::max(a.high, b.high)};
    };
    const auto if_exact = [&](Bounds bounds) {
      return whole.contains(bounds) && kExactInFloat.contains(bounds) ? std::optional(bounds)
                                                                      : std::nullopt;
    };
    if (instruction.op == ScalarOp::kOperand || instruction.type == DType::kBool) return whole;
    switch (instruction.op) {
      case ScalarOp::kConstant:
        return if_exact(
            {static_cast<double>(instruction.integer), static_cast<double>(instruction.integer)});
      case ScalarOp::kCast:
        return if_exact(is_float(code_[instruction.arguments[0]].type) ? whole : argument(0));
      case ScalarOp::kAdd:
        return if_exact({argument(0).low + argument(1).low, argument(0).high + argument(1).high});
      case ScalarOp::kSub:
        return if_exact({argument(0).low - argument(1).high, argument(0).high - argument(1).low});
      case ScalarOp::kMin:
      case ScalarOp::kMax:
        return hull(argument(0), argument(1));
      case ScalarOp::kSelect:
        return hull(argument(1), argument(2));
      default:
        return std::nullopt;
    }
  }

  const std::vector<Instruction>& code_;
  std::vector<Bounds> bounds_;
};

// Gives every value a register of its own.
class Translator {
 public:
  Translator(const Expr& expr, std::span<const Operand> operands, const Extents& extents)
      : code_(expr.code), operands_(operands), extents_(extents), uses_(code_.size()) {
    for (const Instruction& instruction : code_) {
      for (int i = 0; i < arity(instruction.op); ++i) ++uses_[instruction.arguments[i]];
    }
  }

  MapProgram run() {
    for (const Instruction& instruction : code_) {
      int value = translate(instruction);
      const bool is_computed = arity(instruction.op) > 0;
      const bool is_stored = &instruction == &code_.back();  // storing rounds too
      if (const ScalarFunction round = rounding_to(instruction.type);
          round && is_computed && !is_stored) {
        value = emit({.arguments = {value, value, value}, .scalar = round});
      }
      registers_.push_back(value);
    }
    program_.result = registers_.back();
    program_.type = code_.back().type;
    return program_;
  }

 private:
  int emit(MapProgram::Step step) {
    step.result = program_.register_count++;
    program_.steps.push_back(step);
    return step.result;
  }

  int emit(VectorOp op, int a, int b) { return emit({.arguments = {a, b, a}, .op = op}); }

  int constant(double value) {
    program_.fills.push_back({program_.register_count, static_cast<float>(value)});
    return program_.register_count++;
  }

  int cast(int value, DType from, DType to) {
    if (to == DType::kBool) return emit(VectorOp::kNotEqual, value, constant(0));
    if (is_float(to) || !is_float(from)) return value;
    value = emit(VectorOp::kTruncate, value, value);
    value = emit(VectorOp::kMax, value, constant(bounds_of(to).low));
    return emit(VectorOp::kMin, value, constant(bounds_of(to).high));
  }

  // Turns the step of a product that only this sum reads into a multiply-add.
  std::optional<int> fuse_with_product(const Instruction& sum) {
    for (int side = 0; side < 2; ++side) {
      const int index = sum.arguments[side];
      if (code_[index].op != ScalarOp::kMul || uses_[index] != 1) continue;
      const auto product =
          std::find_if(program_.steps.begin(), program_.steps.end(),
                       [&](const auto& step) { return step.result == registers_[index]; });
      if (product->op != VectorOp::kMul) continue;
      MapProgram::Step fused = *product;
      program_.steps.erase(product);
      fused.op = VectorOp::kMulAdd;
      fused.arguments[2] = registers_[sum.arguments[1 - side]];
      return emit(fused);
    }
    return std::nullopt;
  }

  int translate(const Instruction& instruction) {
    if (instruction.op == ScalarOp::kConstant) {
      return constant(is_float(instruction.type) ? instruction.real
                                                 : static_cast<double>(instruction.integer));
    }
    if (instruction.op == ScalarOp::kOperand) {
      const Operand& operand = operands_[instruction.integer];
      program_.loads.push_back(
          {program_.register_count, static_cast<int>(instruction.integer), operand.type,
           reference::Walk(extents_, reference::broadcast_strides(operand.extents))});
      return program_.register_count++;
    }
    // The arguments that an op lacks repeat its first.
    std::array<int, 3> arguments = {};
    for (int i = 0; i < 3; ++i) {
      arguments[i] = registers_[instruction.arguments[i < arity(instruction.op) ? i : 0]];
    }
    if (const auto form = match_quantiser(code_, static_cast<int>(registers_.size()))) {
      const int x = registers_[form->argument];
      return emit({.arguments = {x, x, x}, .quantiser = form->quantiser});
    }
    if (instruction.op == ScalarOp::kCast) {
      return cast(arguments[0], code_[instruction.arguments[0]].type, instruction.type);
    }
    if (instruction.op == ScalarOp::kNot) return emit(VectorOp::kEqual, arguments[0], constant(0));
    if (instruction.op == ScalarOp::kAdd && instruction.type == DType::kF32) {
      if (const std::optional<int> fused = fuse_with_product(instruction)) return *fused;
    }
    if (const std::optional<int> x = gelu_argument(code_, static_cast<int>(registers_.size())))
      return emit(VectorOp::kGelu, registers_[*x], registers_[*x]);
    for (int side = 0; side < 2 && instruction.op == ScalarOp::kMul; ++side) {
      const Instruction& gate = code_[instruction.arguments[side]];
      if (gate.op == ScalarOp::kSigmoid && gate.type == DType::kF32 &&
          gate.arguments[0] == instruction.arguments[1 - side])
        return emit(VectorOp::kSwish, arguments[1 - side], arguments[1 - side]);
    }
    if (instruction.op == ScalarOp::kPow) {
      const Instruction& exponent = code_[instruction.arguments[1]];
      if (exponent.op == ScalarOp::kConstant && (exponent.real == 2 || exponent.real == 3)) {
        const int square = emit(VectorOp::kMul, arguments[0], arguments[0]);
        return exponent.real == 2 ? square : emit(VectorOp::kMul, square, arguments[0]);
      }
    }
    if (const std::optional<VectorOp> op = vector_op(instruction.op)) {
      return emit({.arguments = arguments, .op = *op});
    }
    const ScalarFunction function = scalar_function(instruction.op);
    expect(function != nullptr, "every op on floats has a vector or a scalar form");
    return emit({.arguments = arguments, .scalar = function});
  }

  const std::vector<Instruction>& code_;
  std::span<const Operand> operands_;
  const Extents& extents_;
  std::vector<int> uses_;
  std::vector<int> registers_;  // of each instruction
  MapProgram program_;
};

// A form that is one step leaves those of its own instructions unread.
void drop_unread(MapProgram& program) {
  std::vector<bool> is_read(program.register_count);
  is_read[program.result] = true;
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    for (const int argument : step->arguments)
      is_read[argument] = is_read[argument] || is_read[step->result];
  }
  const auto is_unread = [&](const auto& own) { return !is_read[own.result]; };
  std::erase_if(program.steps, is_unread);
  std::erase_if(program.fills, is_unread);
}

// Loads and fills keep their registers, as these last from block to block; steps share the rest.
void reuse_registers(MapProgram& program) {
  std::vector<int> renamed(program.register_count);
  std::vector<const MapProgram::Step*> last_reader(program.register_count);
  for (const MapProgram::Step& step : program.steps) {
    for (const int argument : step.arguments) last_reader[argument] = &step;
  }
  int count = 0;
  for (MapProgram::Load& load : program.loads) load.result = renamed[load.result] = count++;
  for (MapProgram::Fill& fill : program.fills) fill.result = renamed[fill.result] = count++;
  const int lasting = count;
  std::vector<int> unused;
  for (MapProgram::Step& step : program.steps) {
    for (int& argument : step.arguments) {
      if (last_reader[argument] == &step && renamed[argument] >= lasting) {
        unused.push_back(renamed[argument]);
        last_reader[argument] = nullptr;
      }
      argument = renamed[argument];
    }
    if (unused.empty()) unused.push_back(count++);
    step.result = renamed[step.result] = unused.back();
    unused.pop_back();
  }
  program.result = renamed[program.result];
  program.register_count = count;
}

}  // namespace

std::variant<MapProgram, Declined> compile_map(const Expr& expr, std::span<const Operand> operands,
                                               const Extents& extents) {
  // With nothing dead in it, the last step gives the result.
  const Expr live = expr.simplified(static_cast<int>(expr.code.size()) - 1);
  if (std::optional<Declined> declined = IntegerCheck(live).run()) return *declined;
  MapProgram program = Translator(live, operands, extents).run();
  drop_unread(program);
  reuse_registers(program);
  if (program.register_count > MapProgram::kMaxRegisters) {
    return Declined{text("it needs {} registers", program.register_count)};
  }
  return program;
}

}  // namespace cuboid::cpu
