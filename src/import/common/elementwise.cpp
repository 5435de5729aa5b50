#include "import/common/elementwise.hpp"

#include <algorithm>

#include "import/common/layout.hpp"

namespace cuboid::importer {

Scalar power(Scalar base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  return base.apply(ScalarOp::kPow, exponent);
}

DType working_type(DType type) {
  return is_float(type) && type != DType::kF64 ? DType::kF32 : DType::kF64;
}

Value map_all(std::vector<Value> inputs,
              const std::function<Scalar(std::span<const Scalar>)>& formula) {
  int rank = 0;
  for (const Value& input : inputs) rank = std::max(rank, input.rank());

  Expr expr;
  std::vector<Scalar> scalars;
  std::vector<Value> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType type = inputs[i].type();
    const auto constant = inputs[i].constant();
    const bool is_last_chance = operands.empty() && i + 1 == inputs.size();  // a Map needs one
    if (constant && constant->count() == 1 && !is_last_chance) {
      scalars.emplace_back(expr, is_float(type) ? expr.real(constant->real(0), type)
                                                : expr.integer(constant->integer(0), type));
    } else {
      scalars.emplace_back(expr, expr.operand(static_cast<int>(operands.size()), type));
      operands.push_back(with_rank(inputs[i], rank));
    }
  }
  const int result = formula(scalars).index();
  if (operands.size() == 1 && expr.code[result].op == ScalarOp::kOperand) return operands.front();
  return operands.front().builder().add(Map{expr.simplified(result)}, operands);
}

Value map(Value a, const std::function<Scalar(Scalar)>& formula) {
  return map_all({a}, [&](std::span<const Scalar> x) { return formula(x[0]); });
}

Value map(Value a, Value b, const std::function<Scalar(Scalar, Scalar)>& formula) {
  return map_all({a, b}, [&](std::span<const Scalar> x) { return formula(x[0], x[1]); });
}

Value map(Value a, Value b, Value c, const std::function<Scalar(Scalar, Scalar, Scalar)>& formula) {
  return map_all({a, b, c}, [&](std::span<const Scalar> x) { return formula(x[0], x[1], x[2]); });
}

Value unary(ScalarOp op, Value a) {
  return map(a, [op](Scalar x) { return x.apply(op); });
}

Value binary(ScalarOp op, Value a, Value b) {
  if (a.type() != b.type()) {
    fail("its operands must have one type, but are {} and {}", a.to_text(), b.to_text());
  }
  return map(a, b, [op](Scalar x, Scalar y) { return x.apply(op, y); });
}

Value cast(Value a, DType type) {
  return a.type() == type ? a : map(a, [type](Scalar x) { return x.cast(type); });
}

bool is_filled_with(Value a, double value) {
  const auto tensor = a.constant();
  if (!tensor) return false;
  for (int64_t i = 0; i < tensor->count(); ++i) {
    if (tensor->real(i) != value) return false;
  }
  return true;
}

}  // namespace cuboid::importer
