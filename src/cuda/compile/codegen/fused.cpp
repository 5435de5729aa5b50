#include "cuda/compile/codegen/fused.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/error.hpp"
#include "cuda/compile/codegen/gelu.hpp"
#include "ir/leaky_relu.hpp"
#include "ir/quantiser.hpp"

namespace cuboid::cuda {
namespace {

std::string_view value_type(DType type) { return device_type(arithmetic_type(type)); }

std::string level_type(DType type) { return text("Level<{}>", device_type(type)); }

std::string cast_text(DType to, DType from, const std::string& value) {
  if (to == DType::kBool) return text("{} != 0", value);
  if (is_float(from) && !is_float(to))
    return text("saturating_cast<{}>({})", device_type(to), value);
  return text("{}({})", value_type(to), value);
}

// Whether scalar.cuh has a faster form, whose error a 16-bit result cannot show.
bool can_approximate(const Expr& expr, const Instruction& instruction) {
  if (instruction.type != DType::kF32) return false;
  if (instruction.op != ScalarOp::kDiv)
    return instruction.op == ScalarOp::kSigmoid || instruction.op == ScalarOp::kErf;
  // A quotient that should be whole must stay so for whatever rounds or compares it.
  const Instruction& divisor = expr.code[instruction.arguments[1]];
  return divisor.op == ScalarOp::kConstant && std::abs(divisor.real) > 1e-30 &&
         std::abs(divisor.real) < 1e30 &&
         std::all_of(
             expr.code.begin(), expr.code.end(),
             [](const Instruction& step) {
               using enum ScalarOp;
               constexpr std::array kSmooth = {kOperand, kConstant, kAdd, kSub,  kMul,    kDiv,
                                               kMin,     kMax,      kErf, kTanh, kSigmoid};
               return std::count(kSmooth.begin(), kSmooth.end(), step.op) > 0;
             });
}

std::string instruction_text(const Expr& expr, const Instruction& instruction,
                             const std::vector<std::string>& operands, bool may_approximate) {
  if (instruction.op == ScalarOp::kOperand) return operands[instruction.integer];
  if (instruction.op == ScalarOp::kConstant) {
    if (is_float(instruction.type)) return real_literal(instruction.real, instruction.type);
    return text("{}({}ull)", device_type(instruction.type),
                static_cast<uint64_t>(instruction.integer));
  }
  std::vector<std::string> arguments;
  for (int i = 0; i < arity(instruction.op); ++i) {
    arguments.push_back(text("t{}", instruction.arguments[i]));
  }
  std::string code = text("op_{}({})", name_of(instruction.op), join(arguments, ", "));
  if (instruction.op == ScalarOp::kCast) {
    code = cast_text(instruction.type, expr.code[instruction.arguments[0]].type, arguments[0]);
  } else if (leaky_slope(expr, instruction)) {  // a maximum needs no predicate
    code = text("op_max({}, {})", arguments[1], arguments[2]);
  } else if (const auto gelu = may_approximate ? fast_gelu_text(expr, instruction) : std::nullopt) {
    code = *gelu;
  } else if (may_approximate && can_approximate(expr, instruction)) {
    code = text("fast_{}({})", name_of(instruction.op), join(arguments, ", "));
  }
  if (!is_half(instruction.type)) return code;
  return text("rounded_to<{}>({})", device_type(instruction.type), code);
}

std::string expression_body(const Expr& expr, const std::vector<std::string>& operands,
                            bool may_approximate) {
  if (expr.empty()) return text("return {};", operands[0]);
  std::string body;
  for (size_t i = 0; i < expr.code.size(); ++i) {
    body += text("\n    const {} t{} = {};", value_type(expr.code[i].type), i,
                 instruction_text(expr, expr.code[i], operands, may_approximate));
  }
  return text("{}\n    return t{};\n ", body, expr.code.size() - 1);
}

// A quantiser without the steps that a store into a Level takes anyway. It multiplies in place of
// dividing, unless what it quantises is exact: the operand itself, which `is_rounded` denies.
std::optional<Expr> without_saturation(Expr expr, bool is_rounded) {
  const std::optional<QuantiserEnd> end = quantiser_end(expr);
  if (!end) return std::nullopt;
  int value = end->unscaled;
  const Instruction last = expr.code[value];
  const bool is_relu = last.op == ScalarOp::kMax &&
                       expr.code[last.arguments[1]].op == ScalarOp::kConstant &&
                       expr.code[last.arguments[1]].real == 0;
  if (is_relu && expr.type() == DType::kU8 && end->zero_point == 0) value = last.arguments[0];
  if (last.op == ScalarOp::kOperand && !is_rounded) {
    value = end->unrounded;
  } else if (end->scale != 1) {
    value = expr.apply(ScalarOp::kMul, value, expr.real(1 / end->scale, DType::kF32));
  }
  if (end->zero_point != 0) {
    value = expr.apply(ScalarOp::kRound, value);
    value = expr.apply(ScalarOp::kAdd, value, expr.real(end->zero_point, DType::kF32));
  }
  return expr.simplified(value);
}

// If operand `index` is levels that are only converted to float32, has it arrive as that.
bool read_as_float(Expr& expr, int index) {
  const auto is_it = [&](int at) {
    const Instruction& step = expr.code[at];
    return step.op == ScalarOp::kOperand && step.integer == index && is_level(step.type);
  };
  if (expr.empty() || is_it(static_cast<int>(expr.code.size()) - 1)) return false;
  Expr changed = expr;
  for (Instruction& step : changed.code) {
    if (std::ranges::none_of(std::span(step.arguments).first(arity(step.op)), is_it)) continue;
    if (step.op != ScalarOp::kCast || step.type != DType::kF32) return false;
    changed.code[step.arguments[0]].type = DType::kF32;
  }
  std::swap(expr, changed);
  return expr != changed;
}

// Declares `name`, and returns the code for its element at (row, channel).
std::string element_pointer(KernelSource& source, const std::string& name, const View& view,
                            bool as_levels) {
  const Shape rows(view.shape.begin(), view.shape.end() - (view.rank() > 0 ? 1 : 0));
  source.offsets(name + "_row", rows, view.strides_elems);
  return text("{2}({0}()) + {0}_row(row) + channel * {1}", name,
              source.size_text(view.channel_stride()), as_levels ? "as_levels" : "");
}

std::string channels_left(KernelSource& source, const View& view) {
  return source.size_text(view.channels()) + " - channel";
}

// The fields of a structure of operands, and the code that loads them.
class OperandSet {
 public:
  explicit OperandSet(std::string variable) : variable_(std::move(variable)) {}

  // Returns the code for the operand's value in `lane`.
  std::string add(KernelSource& source, const std::string& name, const View& view, int64_t width,
                  bool as_levels = false) {
    source.input(name, view);
    const std::string pointer = element_pointer(source, name, view, as_levels);
    const std::string type =
        as_levels ? level_type(view.type) : std::string(device_type(view.type));
    if (view.channels() == 1 || view.channel_stride() == 0) {
      fields_ += text("Vector<{}, 1> {}; ", type, name);
      loads_.push_back(text("load_vector<1>({})", pointer));
      return text("{}.{}[0]", variable_, name);
    }
    if (has_whole_vectors(view, width)) {
      fields_ += text("Vector<{}, N> {}; ", type, name);
      loads_.push_back(text("load_vector<N>({})", pointer));
    } else {
      fields_ += text("Vector<Wide<{}>, N> {}; ", type, name);
      const std::string left = channels_left(source, view);
      loads_.push_back(is_aligned(view, width)
                           ? text("load_vector_or_tail<N>({}, {})", pointer, left)
                           : text("load_strided<N>({}, {}, {})", pointer,
                                  source.size_text(view.channel_stride()), left));
    }
    return text("{}.{}[lane]", variable_, name);
  }

  void define(KernelSource& source, std::string_view type, std::string_view function) const {
    source.member(text("template <int N> struct {} {{ {}}};", type, fields_));
    source.member(text(
        "template <int N> DEVICE {}<N> {}(Index row, Index channel) const {{ return {{{}}}; }}",
        type, function, join(loads_, ", ")));
  }

 private:
  std::string variable_;
  std::string fields_;
  std::vector<std::string> loads_;
};

std::string store_text(KernelSource& source, const std::string& name, const View& target,
                       int64_t width, bool as_levels) {
  source.output(name, target);
  const std::string pointer = element_pointer(source, name, target, as_levels);
  if (has_whole_vectors(target, width)) return text("store_vector<N>({}, values)", pointer);
  const std::string left = channels_left(source, target);
  if (is_aligned(target, width))
    return text("store_vector_or_tail<N>({}, values, {})", pointer, left);
  return text("store_strided<N>({}, values, {}, {})", pointer,
              source.size_text(target.channel_stride()), left);
}

// How the names of its members, their types and its pointers start, and what it gives.
struct Function {
  std::string members;
  std::string types;
  std::string pointers;
  std::string_view result;
  bool may_approximate = false;
};

void define_store(KernelSource& source, const Function& function, const std::string& pointer,
                  const Output& output, int64_t width, bool as_levels) {
  std::string body;
  for (size_t i = 0; i + 1 < output.pieces.size(); ++i) {
    body +=
        text("if (channel < {0}) return {1}; channel -= {0}; ", output.pieces[i].channels().value(),
             store_text(source, text("piece{}", i), output.pieces[i], width, as_levels));
  }
  if (output.is_stored)
    body +=
        store_text(source, pointer, output.pieces.empty() ? output.target : output.pieces.back(),
                   width, as_levels);
  if (output.tail) {
    body += text("; row -= {}; if (row >= 0) {}",
                 source.size_text(output.target.rows() - output.tail->rows()),
                 store_text(source, pointer + "_tail", *output.tail, width, as_levels));
  }
  source.member(
      text("template <int N> DEVICE void {}_store(Index row, Index channel, const {}* "
           "values) const {{ {}; }}",
           function.members, function.result, body));
}

void define_function(KernelSource& source, const Function& function, const Fused& fused,
                     const Shape& shape, int64_t width) {
  OperandSet fixed("fixed");
  OperandSet varying("varying");
  std::vector<std::string> operands = {"x"};
  Expr expr = fused.expr;
  for (const View& given : fused.operands) {
    const bool as_levels = read_as_float(expr, static_cast<int>(operands.size()));
    const View operand = broadcast(given, shape);
    OperandSet& set = is_fixed_from(operand, 0) ? fixed : varying;
    operands.push_back(set.add(source, text("{}{}", function.pointers, operands.size()), operand,
                               width, as_levels));
  }
  fixed.define(source, function.types + "Fixed", function.members + "_fixed");
  varying.define(source, function.types + "Varying", function.members + "_varying");
  source.member(
      text("template <typename T, int N> DEVICE {0} {1}_value(T x, const {2}Fixed<N>& fixed, const "
           "{2}Varying<N>& varying, int lane) const {{ {3} }}",
           function.result, function.members, function.types,
           expression_body(expr, operands, function.may_approximate)));
}

void define_result(KernelSource& source, Function function, const std::string& pointer,
                   const Output& output, int64_t width) {
  const View& target = output.target;
  source.needs_index(element_count(target.shape));
  const bool reads_halves = std::ranges::any_of(output.fused.operands, is_half, &View::type);
  const std::optional<Expr> levels = without_saturation(output.fused.expr, reads_halves);
  source.member(
      text("typedef {} {};", value_type(levels ? DType::kF32 : target.type), function.result));
  function.may_approximate = is_half(target.type) || levels;
  define_function(source, function, {levels.value_or(output.fused.expr), output.fused.operands},
                  target.shape, width);
  define_store(source, function, pointer, output, width, levels.has_value());
}

}  // namespace

bool is_fixed_from(const View& operand, int first_axis) {
  for (int axis = first_axis; axis + 1 < operand.rank(); ++axis) {
    if (operand.shape[axis] != 1 && operand.strides_elems[axis] != 0) return false;
  }
  return true;
}

void define_output(KernelSource& source, const Output& output, int64_t width) {
  define_result(source, {"output", "Output", "operand", "OutputValue"}, "target", output, width);
}

void define_normed_output(KernelSource& source, const Output& output, int64_t width) {
  define_result(source, {"normed", "Normed", "normed_operand", "NormedValue"}, "normed", output,
                width);
}

void define_values(KernelSource& source, const std::string& name, const Fused& fused,
                   const Shape& shape, int64_t width, bool may_approximate) {
  OperandSet of_queries("query");
  OperandSet of_keys("key");
  OperandSet of_pairs("pair");
  std::vector<std::string> operands = {"x"};
  for (const View& given : fused.operands) {
    const View operand = broadcast(given, shape);
    OperandSet& set = operand.channels() == 1 || operand.channel_stride() == 0 ? of_queries
                      : is_fixed_from(operand, operand.rank() - 2)             ? of_keys
                                                                               : of_pairs;
    operands.push_back(set.add(source, text("{}_term{}", name, operands.size()), operand, width));
  }
  of_queries.define(source, name + "_OfQueries", name + "_of_queries");
  of_keys.define(source, name + "_OfKeys", name + "_of_keys");
  of_pairs.define(source, name + "_OfPairs", name + "_of_pairs");
  source.member(
      text("template <int N> DEVICE f32 {0}_value(f32 x, const {0}_OfQueries<N>& query, const "
           "{0}_OfKeys<N>& key, const {0}_OfPairs<N>& pair, int lane) const {{ {1} }}",
           name, expression_body(fused.expr, operands, may_approximate)));
}

void define_prologue(KernelSource& source, const Fused& prologue, const View& x) {
  source.flag("kHasPrologue", !prologue.expr.empty());
  OperandSet fixed("fixed");
  std::vector<std::string> operands = {"x"};
  for (const View& given : prologue.operands) {
    const View operand = broadcast(given, x.shape);
    expect(is_fixed_from(operand, 1), "a prologue's operands are fixed within a sample");
    operands.push_back(
        fixed.add(source, text("input{}", operands.size()), operand, kChannelPadding));
  }
  fixed.define(source, "InputFixed", "input_fixed");
  source.member(text(
      "template <int N> DEVICE f32 input_value(f32 x, const InputFixed<N>& fixed, int lane) "
      "const {{ {} }}",
      expression_body(without_saturation(prologue.expr, is_half(x.type)).value_or(prologue.expr),
                      operands, true)));
}

Kernel finish_row_items(KernelSource& source, const Output& output, int64_t width) {
  const Dim vectors = ceil_div(output.target.channels(), width);
  source.constant("kWidth", width);
  source.size("rows", output.target.rows());
  source.size("vectors", vectors);
  define_output(source, output, width);
  return source.finish_items(output.target.rows() * vectors);
}

}  // namespace cuboid::cuda
