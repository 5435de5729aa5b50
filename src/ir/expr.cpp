#include "ir/expr.hpp"

#include <bit>
#include <cmath>
#include <map>
#include <tuple>

#include "base/error.hpp"
#include "base/tensor.hpp"

namespace cuboid {
namespace {

enum class Takes : uint8_t { kAnything, kNumbers, kFloats, kIntegers, kBits };

struct OpInfo {
  std::string_view name;
  int arity;
  Takes takes;
};

// In ScalarOp's order.
constexpr OpInfo kOps[] = {
    {"operand", 0, Takes::kAnything},
    {"constant", 0, Takes::kAnything},
    {"cast", 1, Takes::kAnything},
    {"neg", 1, Takes::kNumbers},
    {"abs", 1, Takes::kNumbers},
    {"sign", 1, Takes::kNumbers},
    {"floor", 1, Takes::kFloats},
    {"ceil", 1, Takes::kFloats},
    {"round", 1, Takes::kFloats},
    {"sqrt", 1, Takes::kFloats},
    {"exp", 1, Takes::kFloats},
    {"expm1", 1, Takes::kFloats},
    {"log", 1, Takes::kFloats},
    {"log1p", 1, Takes::kFloats},
    {"sin", 1, Takes::kFloats},
    {"cos", 1, Takes::kFloats},
    {"tan", 1, Takes::kFloats},
    {"asin", 1, Takes::kFloats},
    {"acos", 1, Takes::kFloats},
    {"atan", 1, Takes::kFloats},
    {"sinh", 1, Takes::kFloats},
    {"cosh", 1, Takes::kFloats},
    {"tanh", 1, Takes::kFloats},
    {"asinh", 1, Takes::kFloats},
    {"acosh", 1, Takes::kFloats},
    {"atanh", 1, Takes::kFloats},
    {"erf", 1, Takes::kFloats},
    {"sigmoid", 1, Takes::kFloats},
    {"softplus", 1, Takes::kFloats},
    {"is_nan", 1, Takes::kFloats},
    {"not", 1, Takes::kBits},
    {"add", 2, Takes::kNumbers},
    {"sub", 2, Takes::kNumbers},
    {"mul", 2, Takes::kNumbers},
    {"div", 2, Takes::kNumbers},
    {"mod", 2, Takes::kNumbers},
    {"remainder", 2, Takes::kNumbers},
    {"pow", 2, Takes::kNumbers},
    {"min", 2, Takes::kAnything},
    {"max", 2, Takes::kAnything},
    {"equal", 2, Takes::kAnything},
    {"less", 2, Takes::kAnything},
    {"less_equal", 2, Takes::kAnything},
    {"and", 2, Takes::kBits},
    {"or", 2, Takes::kBits},
    {"xor", 2, Takes::kBits},
    {"shift_left", 2, Takes::kIntegers},
    {"shift_right", 2, Takes::kIntegers},
    {"select", 3, Takes::kAnything},
};
static_assert(std::size(kOps) == static_cast<size_t>(ScalarOp::kSelect) + 1);

const OpInfo& info_of(ScalarOp op) {
  if (op > ScalarOp::kSelect) fail("the scalar operation {} is unknown", static_cast<int>(op));
  return kOps[static_cast<size_t>(op)];
}

void check_takes(ScalarOp op, DType type) {
  const auto need = [&](bool holds, std::string_view kinds) {
    if (!holds) fail("{} takes {}, but got {}", name_of(op), kinds, name_of(type));
  };
  switch (info_of(op).takes) {
    case Takes::kAnything:
      return;
    case Takes::kNumbers:
      return need(type != DType::kBool, "numbers");
    case Takes::kFloats:
      return need(is_float(type), "floating-point numbers");
    case Takes::kIntegers:
      return need(is_integer(type), "integers");
    case Takes::kBits:
      return need(!is_float(type), "bool or integers");
  }
}

void check_arguments(const Instruction& instruction, size_t position) {
  for (int i = 0; i < arity(instruction.op); ++i) {
    const int argument = instruction.arguments[i];
    if (argument < 0 || static_cast<size_t>(argument) >= position) {
      fail("{} at instruction {} reads instruction {}, which is not an earlier one",
           name_of(instruction.op), position, argument);
    }
  }
}

// Of an instruction other than an operand, a constant or a cast.
DType result_type(const Expr& expr, const Instruction& instruction) {
  const ScalarOp op = instruction.op;
  const auto type_of = [&](int i) { return expr.code[instruction.arguments[i]].type; };
  const int last = arity(op) - 1;
  if (op == ScalarOp::kSelect && type_of(0) != DType::kBool) {
    fail("select takes a bool condition, but got {}", name_of(type_of(0)));
  }
  if (last > 0 && type_of(last) != type_of(last - 1)) {
    fail("{} takes values of one type, but got {} and {}", name_of(op), name_of(type_of(last - 1)),
         name_of(type_of(last)));
  }
  check_takes(op, type_of(last));
  const bool tests = op == ScalarOp::kIsNan || op == ScalarOp::kEqual || op == ScalarOp::kLess ||
                     op == ScalarOp::kLessEqual;
  return tests ? DType::kBool : type_of(last);
}

Instruction constant_from(const Tensor& scalar) {
  Instruction instruction{.op = ScalarOp::kConstant, .type = scalar.type()};
  if (is_float(scalar.type())) {
    instruction.real = scalar.real(0);
  } else {
    instruction.integer = scalar.integer(0);
  }
  return instruction;
}

void check_constant(const Instruction& constant) {
  const bool fits =
      is_float(constant.type)
          ? std::isnan(constant.real) ||
                Tensor::of_reals(constant.type, {}, {&constant.real, 1}).real(0) == constant.real
          : Tensor::of_integers(constant.type, {}, {&constant.integer, 1}).integer(0) ==
                constant.integer;
  if (!fits) fail("an expression has a constant that {} cannot hold", name_of(constant.type));
}

int append(Expr& expr, const Instruction& instruction) {
  expr.code.push_back(instruction);
  return static_cast<int>(expr.code.size()) - 1;
}

Instruction renumbered(Instruction instruction, const std::vector<int>& new_index) {
  for (int i = 0; i < 3; ++i) {
    int& argument = instruction.arguments[i];
    argument = i < arity(instruction.op) ? new_index[argument] : 0;
  }
  return instruction;
}

std::string constant_text(const Instruction& constant) {
  if (constant.type == DType::kF64) return text("{}", constant.real);
  if (is_float(constant.type)) return text("{}", static_cast<float>(constant.real));
  if (constant.type == DType::kBool) return constant.integer != 0 ? "true" : "false";
  if (constant.type == DType::kU64) return std::to_string(static_cast<uint64_t>(constant.integer));
  return std::to_string(constant.integer);
}

}  // namespace

int arity(ScalarOp op) { return info_of(op).arity; }
std::string_view name_of(ScalarOp op) { return info_of(op).name; }

int Expr::operand(int index, DType type) {
  return append(*this, {.op = ScalarOp::kOperand, .type = type, .integer = index});
}

int Expr::real(double value, DType type) {
  return append(*this, constant_from(Tensor::of_reals(type, {}, {&value, 1})));
}

int Expr::integer(int64_t value, DType type) {
  return append(*this, constant_from(Tensor::of_integers(type, {}, {&value, 1})));
}

int Expr::cast(int argument, DType type) {
  const Instruction instruction{.op = ScalarOp::kCast, .type = type, .arguments = {argument}};
  check_arguments(instruction, code.size());
  return append(*this, instruction);
}

int Expr::apply(ScalarOp op, int a, int b, int c) {
  expect(op > ScalarOp::kCast, "operands, constants and casts have builders of their own");
  Instruction instruction{.op = op, .arguments = {a, arity(op) > 1 ? b : 0, arity(op) > 2 ? c : 0}};
  check_arguments(instruction, code.size());
  instruction.type = result_type(*this, instruction);
  return append(*this, instruction);
}

int Expr::splice(const Expr& other, std::span<const int> operands) {
  expect(!other.empty() && &other != this, "splice takes another expression, with a result");
  std::vector<int> new_index;
  new_index.reserve(other.code.size());
  for (const Instruction& instruction : other.code) {
    if (instruction.op != ScalarOp::kOperand) {
      new_index.push_back(append(*this, renumbered(instruction, new_index)));
      continue;
    }
    const auto index = static_cast<size_t>(instruction.integer);
    expect(index < operands.size() && code.at(operands[index]).type == instruction.type,
           "splice is given each operand, in its type");
    new_index.push_back(operands[index]);
  }
  return new_index.back();
}

Expr Expr::simplified(int result) const {
  expect(result >= 0 && static_cast<size_t>(result) < code.size(), "the result is an instruction");
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (int at = result; at >= 0; --at) {
    for (int i = 0; needed[at] && i < arity(code[at].op); ++i) needed[code[at].arguments[i]] = true;
  }

  // Reals are keyed by their bits, since -0 is not 0 and a NaN repeats itself.
  std::map<std::tuple<ScalarOp, DType, std::array<int, 3>, int64_t, uint64_t>, int> seen;
  std::vector<int> new_index(result + 1);
  Expr simple;
  for (int at = 0; at <= result; ++at) {
    if (!needed[at]) continue;
    const Instruction next = renumbered(code[at], new_index);
    if (next.op == ScalarOp::kCast && simple.code[next.arguments[0]].type == next.type) {
      new_index[at] = next.arguments[0];
      continue;
    }
    const auto [entry, is_new] = seen.try_emplace(
        {next.op, next.type, next.arguments, next.integer, std::bit_cast<uint64_t>(next.real)},
        static_cast<int>(simple.code.size()));
    if (is_new) simple.code.push_back(next);
    new_index[at] = entry->second;
  }
  return simple;
}

std::string Expr::to_text() const {
  if (empty()) return "";
  std::vector<int> uses(code.size());
  for (const Instruction& instruction : code) {
    for (int i = 0; i < arity(instruction.op); ++i) ++uses[instruction.arguments[i]];
  }
  // What is used twice gets a name, or the text could grow exponentially.
  std::string definitions;
  int definition_count = 0;
  std::vector<std::string> texts;
  for (const Instruction& instruction : code) {
    if (instruction.op == ScalarOp::kOperand) {
      texts.push_back(text("${}", instruction.integer));
    } else if (instruction.op == ScalarOp::kConstant) {
      texts.push_back(constant_text(instruction));
    } else {
      std::vector<std::string> arguments;
      for (int i = 0; i < arity(instruction.op); ++i) {
        const int argument = instruction.arguments[i];
        arguments.push_back(uses[argument] == 1 ? std::move(texts[argument]) : texts[argument]);
      }
      const bool casts = instruction.op == ScalarOp::kCast;
      std::string call = text("{}({})", casts ? name_of(instruction.type) : name_of(instruction.op),
                              join(arguments, ", "));
      if (uses[texts.size()] > 1) {
        definitions += text("t{} = {}; ", definition_count, call);
        call = text("t{}", definition_count++);
      }
      texts.push_back(std::move(call));
    }
  }
  return definitions + texts.back();
}

void verify(const Expr& expr, std::span<const DType> operand_types) {
  if (expr.empty()) fail("an expression has no instructions");
  for (size_t at = 0; at < expr.code.size(); ++at) {
    const Instruction& instruction = expr.code[at];
    if (instruction.type > kLastType) {
      fail("instruction {} has the unknown type {}", at, static_cast<int>(instruction.type));
    }
    check_arguments(instruction, at);
    DType type = instruction.type;
    if (instruction.op == ScalarOp::kOperand) {
      if (static_cast<uint64_t>(instruction.integer) >= operand_types.size()) {
        fail("an expression reads operand {}, but there are {}", instruction.integer,
             operand_types.size());
      }
      type = operand_types[instruction.integer];
    } else if (instruction.op == ScalarOp::kConstant) {
      check_constant(instruction);
    } else if (instruction.op != ScalarOp::kCast) {
      type = result_type(expr, instruction);
    }
    if (type != instruction.type) {
      fail("{} at instruction {} gives {}, but is marked {}", name_of(instruction.op), at,
           name_of(type), name_of(instruction.type));
    }
  }
}

}  // namespace cuboid
