#include "import/common/symbolic.hpp"

#include <algorithm>
#include <numeric>

#include "ir/op_traits.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::importer {
namespace {

constexpr int64_t kMostElements = 256;

// Narrower types would round or wrap a size.
bool holds_sizes(DType type) {
  return type == DType::kI64 || type == DType::kI32 || type == DType::kF32 || type == DType::kF64 ||
         type == DType::kBool;
}

// Has the sign of a - b.
Dim difference(const Ratio& a, const Ratio& b) {
  return (a.numerator * b.denominator) - (b.numerator * a.denominator);
}

Ratio sum(const Ratio& a, const Ratio& b) {
  if (a.denominator == b.denominator) return reduced(a.numerator + b.numerator, a.denominator);
  return reduced((a.numerator * b.denominator) + (b.numerator * a.denominator),
                 a.denominator * b.denominator);
}

Ratio product(const Ratio& a, const Ratio& b) {
  return reduced(a.numerator * b.numerator, a.denominator * b.denominator);
}

Ratio negated(const Ratio& a) { return {-a.numerator, a.denominator}; }

Ratio extreme(const Ratio& a, const Ratio& b, bool largest) {
  const Dim left = a.numerator * b.denominator;
  const Dim right = b.numerator * a.denominator;
  return reduced(largest ? max(left, right) : min(left, right), a.denominator * b.denominator);
}

class Arithmetic {
 public:
  explicit Arithmetic(GraphBuilder& builder) : builder_(builder) {}

  std::optional<Ratio> run(const Expr& expr, const Ratios& operands) {
    Ratios values;
    for (const Instruction& instruction : expr.code) {
      if (!holds_sizes(instruction.type)) return std::nullopt;
      std::optional<Ratio> value;
      if (instruction.op == ScalarOp::kOperand) {
        value = operands[instruction.integer];
      } else if (instruction.op == ScalarOp::kConstant) {
        value = is_float(instruction.type) ? plainest_ratio(instruction.real, instruction.type)
                                           : Ratio{instruction.integer};
      } else {
        Ratios arguments(3);
        for (int i = 0; i < arity(instruction.op); ++i) {
          arguments[i] = values[instruction.arguments[i]];
        }
        value = apply(instruction, arguments[0], arguments[1], arguments[2]);
      }
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return values.back();
  }

 private:
  Dim truncated(const Ratio& a) {
    if (a.is_whole()) return a.numerator;
    if (builder_.assume_at_least(a.numerator, 0)) return floor_div(a.numerator, a.denominator);
    return floor_div(max(a.numerator, 0), a.denominator) -
           floor_div(max(-a.numerator, 0), a.denominator);
  }

  std::optional<Ratio> quotient(const Ratio& a, const Ratio& b) {
    if (builder_.assume_at_least(b.numerator, 1)) return product(a, {b.denominator, b.numerator});
    if (builder_.assume_at_least(-b.numerator, 1)) {
      return product(negated(a), {b.denominator, -b.numerator});
    }
    return std::nullopt;
  }

  // Exporters test sizes against 0 and -1 to spell Expand and floor division.
  bool is_size_against(const Ratio& size, const Ratio& other, int64_t most) {
    return other.is_constant() && other.real() <= static_cast<double>(most) &&
           builder_.assume_at_least(size.numerator, 0);
  }

  Dim less(const Ratio& a, const Ratio& b) {
    return is_size_against(a, b, 0) ? Dim(0) : less_than(difference(a, b), 0);
  }

  Dim equal(const Ratio& a, const Ratio& b) {
    if (is_size_against(a, b, -1) || is_size_against(b, a, -1)) return 0;
    const Dim gap = difference(a, b);
    return Dim(1) - less_than(gap, 0) - less_than(0, gap);
  }

  std::optional<Ratio> divide(const Instruction& instruction, const Ratio& a, const Ratio& b) {
    const auto exact = quotient(a, b);
    if (!exact) return std::nullopt;
    if (instruction.op == ScalarOp::kDiv) {
      return is_float(instruction.type) ? *exact : Ratio{truncated(*exact)};
    }
    const Dim whole = instruction.op == ScalarOp::kMod
                          ? floor_div(exact->numerator, exact->denominator)
                          : truncated(*exact);
    return sum(a, negated(product({whole}, b)));
  }

  static std::optional<Ratio> power(const Ratio& base, const Ratio& exponent) {
    if (!exponent.is_constant() || !exponent.is_whole()) return std::nullopt;
    const int64_t count = exponent.numerator.value();
    if (count < 0 || count > 4) return std::nullopt;
    Ratio result{1};
    for (int64_t i = 0; i < count; ++i) result = product(result, base);
    return result;
  }

  static std::optional<Ratio> logic(ScalarOp op, const Dim& a, const Dim& b) {
    switch (op) {
      case ScalarOp::kNot:
        return Ratio{Dim(1) - a};
      case ScalarOp::kAnd:
        return Ratio{min(a, b)};
      case ScalarOp::kOr:
        return Ratio{max(a, b)};
      case ScalarOp::kXor:
        return Ratio{max(a, b) - min(a, b)};
      default:
        return std::nullopt;
    }
  }

  std::optional<Ratio> apply(const Instruction& instruction, const Ratio& a, const Ratio& b,
                             const Ratio& c) {
    switch (instruction.op) {
      case ScalarOp::kCast:
        if (instruction.type == DType::kBool) return Ratio{Dim(1) - equal(a, {0})};
        return is_float(instruction.type) ? a : Ratio{truncated(a)};
      case ScalarOp::kNeg:
        return negated(a);
      case ScalarOp::kAbs:
        return extreme(a, negated(a), true);
      case ScalarOp::kFloor:
        return Ratio{floor_div(a.numerator, a.denominator)};
      case ScalarOp::kCeil:
        return Ratio{ceil_div(a.numerator, a.denominator)};
      case ScalarOp::kAdd:
        return sum(a, b);
      case ScalarOp::kSub:
        return sum(a, negated(b));
      case ScalarOp::kMul:
        return product(a, b);
      case ScalarOp::kDiv:
      case ScalarOp::kMod:
      case ScalarOp::kRemainder:
        return divide(instruction, a, b);
      case ScalarOp::kPow:
        return power(a, b);
      case ScalarOp::kMin:
      case ScalarOp::kMax:
        return extreme(a, b, instruction.op == ScalarOp::kMax);
      case ScalarOp::kEqual:
        return Ratio{equal(a, b)};
      case ScalarOp::kLess:
        return Ratio{less(a, b)};
      case ScalarOp::kLessEqual:
        return Ratio{Dim(1) - less(b, a)};
      case ScalarOp::kSelect:
        if (a.is_constant()) return a.numerator.value() != 0 ? b : c;
        return sum(c, product(a, sum(b, negated(c))));
      default:
        if (instruction.type != DType::kBool) return std::nullopt;
        return logic(instruction.op, a.numerator, b.numerator);
    }
  }

  GraphBuilder& builder_;
};

Tensor positions_from(int64_t first, const Shape& shape) {
  std::vector<int64_t> positions(element_count(shape).value());
  std::iota(positions.begin(), positions.end(), first);
  return Tensor::of_integers(DType::kI64, evaluate(shape, {}), positions);
}

// An op that only moves elements is run on their positions in `pool`.
Ratios moved(const Op& op, const std::vector<Tensor>& operands, const Ratios& pool) {
  Graph scratch;
  std::vector<ValueId> inputs;
  for (const Tensor& operand : operands) inputs.push_back(scratch.add_constant(operand));
  const ValueId result = scratch.add(op, inputs);
  const Tensor positions =
      reference::evaluate_node(scratch, scratch.producer(result), operands).front();
  Ratios ratios;
  for (int64_t i = 0; i < positions.count(); ++i) ratios.push_back(pool[positions.integer(i)]);
  return ratios;
}

bool only_moves(const Node& node) {
  if (const auto* scatter = node.as<Scatter>()) {
    return scatter->combine == Scatter::Combine::kReplace;
  }
  return has_role(node, kMoves);
}

std::optional<Ratios> evaluate_move(const Graph& graph, const Node& node,
                                    const std::vector<Ratios>& inputs) {
  const bool takes_indices = node.as<Gather>() != nullptr || node.as<Scatter>() != nullptr;
  Ratios pool;
  std::vector<Tensor> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (takes_indices && i == 1) {
      const Tensor* indices = graph.constant(node.inputs[i]);
      if (indices == nullptr) return std::nullopt;
      operands.push_back(*indices);
    } else {
      operands.push_back(positions_from(std::ssize(pool), graph.shape(node.inputs[i])));
      pool.insert(pool.end(), inputs[i].begin(), inputs[i].end());
    }
  }
  return moved(node.op, operands, pool);
}

std::optional<Ratios> evaluate_map(GraphBuilder& builder, const Node& node,
                                   std::vector<Ratios> inputs) {
  const Shape shape = builder.graph().shape(node.outputs.front());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor positions = positions_from(0, builder.graph().shape(node.inputs[i]));
    inputs[i] = moved(Expand{shape}, {positions}, inputs[i]);
  }
  Ratios results;
  for (size_t element = 0; element < inputs.front().size(); ++element) {
    Ratios operands;
    for (const Ratios& input : inputs) operands.push_back(input[element]);
    const auto result = Arithmetic(builder).run(node.as<Map>()->expr, operands);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

std::optional<Ratios> evaluate_total(Reduce::Kind kind, const Ratios& input) {
  if (kind == Reduce::Kind::kMean || input.empty()) return std::nullopt;
  Ratio total = input.front();
  for (size_t i = 1; i < input.size(); ++i) {
    if (kind == Reduce::Kind::kSum) {
      total = sum(total, input[i]);
    } else if (kind == Reduce::Kind::kProduct) {
      total = product(total, input[i]);
    } else {
      total = extreme(total, input[i], kind == Reduce::Kind::kMax);
    }
  }
  return Ratios{total};
}

// Arithmetic that feeds on itself doubles in size at each step; such a value stays plain data.
bool is_manageable(const Ratios& ratios) {
  constexpr size_t kLongestCode = 20000;
  return std::all_of(ratios.begin(), ratios.end(), [](const Ratio& ratio) {
    return ratio.numerator.encode().size() + ratio.denominator.encode().size() <= kLongestCode;
  });
}

}  // namespace

Dim less_than(const Dim& left, const Dim& right) {
  const Dim gap = right - left;
  if (const auto least = gap.lower_bound(); least && *least > 0) return 1;
  if (const auto most = gap.upper_bound(); most && *most <= 0) return 0;
  return min(max(gap, 0), 1);
}

bool has_constant_attributes(const Op& op) {
  if (const auto* slice = std::get_if<Slice>(&op)) {
    return std::all_of(slice->ranges.begin(), slice->ranges.end(),
                       [](const Slice::Range& range) { return range.start.is_constant(); });
  }
  if (const auto* pad = std::get_if<Pad>(&op)) return is_static(pad->before);
  return !std::holds_alternative<DimValues>(op) && !std::holds_alternative<Scan>(op);
}

std::optional<Ratios> evaluate_symbolically(GraphBuilder& builder, const Node& node) {
  const TensorType type = builder.graph().type(node.outputs.front());
  if (!holds_sizes(type.element) || !is_static(type.shape) || !has_constant_attributes(node.op)) {
    return std::nullopt;
  }
  const int64_t count = element_count(type.shape).value();
  if (count > kMostElements) return std::nullopt;
  std::vector<Ratios> inputs;
  for (const ValueId input : node.inputs) {
    auto ratios = builder.ratios(input);
    if (!ratios) return std::nullopt;
    inputs.push_back(std::move(*ratios));
  }

  if (only_moves(node)) return evaluate_move(builder.graph(), node, inputs);
  std::optional<Ratios> result;
  try {
    if (node.as<Map>() != nullptr) {
      result = evaluate_map(builder, node, std::move(inputs));
    } else if (const auto* reduce = node.as<Reduce>(); reduce != nullptr && count == 1) {
      result = evaluate_total(reduce->kind, inputs.front());
    }
  } catch (const Error& error) {
    // Dims refuse to overflow, but the node itself may: it is then left to the run.
    if (error.kind() == ErrorKind::kInternal) throw;
  }
  return result && is_manageable(*result) ? result : std::nullopt;
}

}  // namespace cuboid::importer
