// Exporters spell a norm with means and arithmetic, in many ways. Rather than know each spelling,
// this works a value out as a polynomial in x and its statistics, and sees whether that is a norm.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "passes/rules.hpp"
#include "passes/spelled_norms.hpp"

namespace cuboid::passes {
namespace {

// No spelling comes near these, which bound the work for each node.
constexpr size_t kMostNodes = 24;
constexpr size_t kMostTerms = 6;
constexpr int kHighestPower = 4;
constexpr int64_t kMostFactorElements = 1 << 16;

// Of x, its mean, its variance, 1 / sqrt(variance + epsilon), an open count of the elements, and
// two unknowns: a gamma and a beta that the model computes, as an adaptive norm does.
using Powers = std::array<int, 7>;
constexpr size_t kFirstUnknown = 5;
constexpr size_t kMostUnknowns = 2;
constexpr Powers kOne = {0, 0, 0, 0};
constexpr Powers kX = {1, 0, 0, 0};
constexpr Powers kVariance = {0, 0, 1, 0};
constexpr Powers kCount = {0, 0, 0, 0, 1};
constexpr Powers kScaledX = {1, 0, 0, 1};
constexpr Powers kScaledMean = {0, 1, 0, 1};

// A constant: one number, or a tensor of `extents`.
struct Factor {
  std::vector<double> values;
  Extents extents;

  bool is_number() const { return values.size() == 1; }
  double at(size_t i) const { return values[is_number() ? 0 : i]; }
};

using Polynomial = std::map<Powers, Factor>;
using Worked = std::optional<Polynomial>;  // empty when a value is no such polynomial

Polynomial term(const Powers& powers, double factor = 1) {
  return factor == 0 ? Polynomial{} : Polynomial{{powers, {{factor}}}};
}

Powers times_unknown(Powers powers, size_t unknown) {
  ++powers.at(kFirstUnknown + unknown);
  return powers;
}

template <typename Combine>
std::optional<Factor> combined(const Factor& a, const Factor& b, Combine combine) {
  if (!a.is_number() && !b.is_number() && a.extents != b.extents) return std::nullopt;
  Factor result = a.is_number() ? b : a;
  for (size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = combine(a.at(i), b.at(i));
    if (!std::isfinite(static_cast<float>(result.values[i]))) return std::nullopt;
  }
  return result;
}

// Terms that cancel must vanish, although n * (1 / n) is not quite 1.
double added(double a, double b) { return std::abs(a + b) < 1e-12 * std::abs(a) ? 0 : a + b; }

Worked sum(Worked a, const Worked& b) {
  if (!a || !b) return std::nullopt;
  for (const auto& [powers, factor] : *b) {
    const auto total = combined(a->try_emplace(powers, Factor{{0}}).first->second, factor, added);
    if (!total) return std::nullopt;
    (*a)[powers] = *total;
    if (std::count(total->values.begin(), total->values.end(), 0) == std::ssize(total->values)) {
      a->erase(powers);
    }
  }
  return a->size() <= kMostTerms ? a : std::nullopt;
}

Worked product(const Worked& a, const Worked& b) {
  if (!a || !b) return std::nullopt;
  Worked result = Polynomial{};
  for (const auto& [left_powers, left] : *a) {
    for (const auto& [right_powers, right] : *b) {
      Powers powers = left_powers;
      for (size_t i = 0; i < powers.size(); ++i) {
        powers[i] += right_powers[i];
        if (std::abs(powers[i]) > kHighestPower) return std::nullopt;
      }
      const std::optional<Factor> factor = combined(left, right, std::multiplies());
      if (!factor) return std::nullopt;
      result = sum(std::move(result), Polynomial{{powers, *factor}});
    }
  }
  return result;
}

Worked negated(const Worked& a) { return product(a, term(kOne, -1)); }

// Only of a number, or of a multiple of the deviation's and the count's powers.
Worked reciprocal(const Worked& a) {
  if (!a || a->size() != 1) return std::nullopt;
  const auto& [powers, factor] = *a->begin();
  if (powers != Powers{0, 0, 0, powers[3], powers[4]} || !factor.is_number()) return std::nullopt;
  return term({0, 0, 0, -powers[3], -powers[4]}, 1 / factor.at(0));
}

// The mean of x is the mean, and that of x squared is the variance plus the mean squared.
Worked mean_of(const Worked& a) {
  if (!a) return std::nullopt;
  Worked result = Polynomial{};
  for (const auto& [powers, factor] : *a) {
    const auto [x, mean, variance, scale, count, unknown, other_unknown] = powers;
    if (x > 2 || unknown != 0 || other_unknown != 0 || !factor.is_number()) return std::nullopt;
    result = sum(result, term({0, mean + x, variance, scale, count}, factor.at(0)));
    if (x == 2) result = sum(result, term({0, mean, variance + 1, scale, count}, factor.at(0)));
  }
  return result;
}

// The factor of `powers`, if that is a number.
std::optional<double> number_at(const Polynomial& a, const Powers& powers) {
  const auto found = a.find(powers);
  if (found == a.end()) return 0;
  return found->second.is_number() ? std::optional(found->second.at(0)) : std::nullopt;
}

bool is_mean_or_sum(const Node& node) {
  const auto* op = node.as<Reduce>();
  return op != nullptr && (op->kind == Reduce::Kind::kMean || op->kind == Reduce::Kind::kSum);
}

bool spreads_one_element(const Graph& graph, const Node& node) {
  return (node.as<Reshape>() != nullptr || node.as<Expand>() != nullptr) &&
         element_count(graph.shape(node.inputs[0])) == 1;
}

// The nodes of these kinds that lead to `node` with nothing else in between, by their results.
std::map<ValueId, const Node*> arithmetic_before(const Graph& graph, const Node& node) {
  std::map<ValueId, const Node*> found;
  std::vector<ValueId> queue = node.inputs;
  for (size_t i = 0; i < queue.size() && found.size() < kMostNodes; ++i) {
    const Node& producer = graph.producer(queue[i]);
    if (producer.as<Map>() == nullptr && !is_mean_or_sum(producer) &&
        !spreads_one_element(graph, producer))
      continue;
    if (!producer.epilogue.expr.empty() || producer.origin.precision != node.origin.precision)
      continue;
    if (!found.emplace(queue[i], &producer).second) continue;
    queue.insert(queue.end(), producer.inputs.begin(), producer.inputs.end());
  }
  return found;
}

// Works values out in terms of the input of one reduction, and the statistics over its axes.
class Algebra {
 public:
  Algebra(const Graph& graph, const Node& mean)
      : graph_(graph), x_(mean.inputs[0]), axes_(mean.as<Reduce>()->axes) {
    for (const int axis : axes_) count_ = count_ * graph.shape(x_)[axis];
  }

  double epsilon() const { return epsilon_.value_or(0); }
  const Origin& origin() const { return origin_; }
  const std::vector<ValueId>& unknowns() const { return unknowns_; }

  // The nodes come in order.
  void add(ValueId value, const Node& node) {
    if (reads_x(node)) from_x_.insert(value);
    if (Worked result = work_out(node)) known_[value] = std::move(*result);
  }

  Worked work_out(const Node& node) {
    Worked result;
    if (const auto* map = node.as<Map>()) {
      std::vector<Worked> steps;
      for (const Instruction& step : map->expr.code) {
        steps.push_back(step.op == ScalarOp::kOperand ? operand(node, node.inputs[step.integer])
                                                      : apply(step, steps));
        if (!has_exact_type(step) || !steps.back()) return std::nullopt;
      }
      result = steps.back();
    } else if (node.as<Reduce>() == nullptr) {
      result = of(node.inputs[0]);
      if (result && !is_count_or_number(*result)) return std::nullopt;
    } else if (node.as<Reduce>()->axes == axes_ &&
               graph_.shape(node.inputs[0]) == graph_.shape(x_)) {
      result = mean_of(of(node.inputs[0]));
      if (node.as<Reduce>()->kind == Reduce::Kind::kSum) result = product(result, count());
    }
    if (result) origin_.merge(node.origin);
    return result;
  }

 private:
  // Integers and bools are only read, or tested for zero. False is 0.
  static bool has_exact_type(const Instruction& step) {
    return step.type == DType::kF32 || arity(step.op) == 0 || step.op == ScalarOp::kEqual;
  }
  static bool is_count_or_number(const Polynomial& a) {
    return a.size() == 1 && (a.contains(kCount) || a.contains(kOne));
  }

  Polynomial count() const {
    return count_.is_constant() ? term(kOne, static_cast<double>(count_.value())) : term(kCount);
  }

  bool reads_x(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](ValueId input) { return from_x_.contains(input); });
  }

  // A value from elsewhere becomes an unknown where it meets x's arithmetic.
  Worked operand(const Node& reader, ValueId value) {
    if (Worked known = of(value)) return known;
    if (!reads_x(reader) || from_x_.contains(value) || graph_.type(value).element != DType::kF32)
      return std::nullopt;
    const auto index = static_cast<size_t>(std::ranges::find(unknowns_, value) - unknowns_.begin());
    if (index == kMostUnknowns) return std::nullopt;
    if (index == unknowns_.size()) unknowns_.push_back(value);
    return term(times_unknown(kOne, index));
  }

  Worked of(ValueId value) const {
    if (value == x_) return term(kX);
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const auto* dims = graph_.producer(value).as<DimValues>();
    if (dims != nullptr && dims->values == Shape{count_}) return count();
    const Tensor* tensor = graph_.constant(value);
    if (tensor == nullptr || tensor->count() == 0 || tensor->count() > kMostFactorElements)
      return {};
    Factor factor{.extents = tensor->extents()};
    for (int64_t i = 0; i < tensor->count(); ++i) factor.values.push_back(tensor->real(i));
    return sum(Polynomial{}, Polynomial{{kOne, factor}});
  }

  Worked apply(const Instruction& step, const std::vector<Worked>& steps) {
    if (step.op == ScalarOp::kConstant)
      return term(kOne, is_float(step.type) ? step.real : static_cast<double>(step.integer));
    const Polynomial& a = *steps[step.arguments[0]];
    const Polynomial& b = *steps[step.arguments[arity(step.op) - 1]];
    switch (step.op) {
      case ScalarOp::kAdd:
        return sum(a, b);
      case ScalarOp::kSub:
        return sum(a, negated(b));
      case ScalarOp::kNeg:
        return negated(a);
      case ScalarOp::kMul:
        return product(a, b);
      case ScalarOp::kDiv:
        return product(a, reciprocal(b));
      case ScalarOp::kCast:
        return a;
      case ScalarOp::kEqual:  // this and kSelect guard a division by the count
        return b.empty() && a.size() == 1 && number_at(a, kCount) > 0 ? Worked(b) : std::nullopt;
      case ScalarOp::kSelect:
        return a.empty() ? Worked(b) : std::nullopt;
      case ScalarOp::kSqrt:
        return root(a);
      case ScalarOp::kPow:
        return b.size() == 1 ? power(a, number_at(b, kOne).value_or(0)) : std::nullopt;
      case ScalarOp::kMax:  // a guard against a variance that rounding made negative
        return b.empty() && a.size() == 1 && number_at(a, kVariance) > 0 ? Worked(a) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  Worked power(const Polynomial& a, double exponent) {
    if (exponent == 2) return product(a, a);
    if (exponent == 0.5) return root(a);
    return exponent == -0.5 ? reciprocal(root(a)) : std::nullopt;
  }

  // sqrt(c * variance + d) == sqrt(c) * sqrt(variance + d / c).
  Worked root(const Polynomial& a) {
    const double c = number_at(a, kVariance).value_or(0);
    const double d = number_at(a, kOne).value_or(-1);
    if (!(c > 0 && d >= 0) || a.size() != (d == 0 ? 1 : 2)) return std::nullopt;
    if (!std::isfinite(d / c) || epsilon_.value_or(d / c) != d / c) return std::nullopt;
    epsilon_ = d / c;
    return term({0, 0, 0, -1}, std::sqrt(c));
  }

  const Graph& graph_;
  ValueId x_;
  std::vector<int> axes_;
  Dim count_ = 1;
  std::optional<double> epsilon_;
  std::map<ValueId, Polynomial> known_;
  std::set<ValueId> from_x_ = {x_};
  std::vector<ValueId> unknowns_;
  Origin origin_;
};

// (x - mean) / deviation * factor * gamma + shift + beta.
struct ScaledNorm {
  Factor factor;
  std::optional<ValueId> gamma;
  std::optional<Factor> shift;
  std::optional<ValueId> beta;
};

std::optional<ScaledNorm> as_scaled_norm(Polynomial rest, const std::vector<ValueId>& unknowns) {
  ScaledNorm norm;
  Powers scaled_x = kScaledX;
  Powers scaled_mean = kScaledMean;
  for (size_t i = 0; i < unknowns.size(); ++i) {
    if (rest.contains(times_unknown(kScaledX, i))) {
      norm.gamma = unknowns[i];
      scaled_x = times_unknown(kScaledX, i);
      scaled_mean = times_unknown(kScaledMean, i);
    } else if (!norm.beta && number_at(rest, times_unknown(kOne, i)) == 1) {
      norm.beta = unknowns[i];
      rest.erase(times_unknown(kOne, i));
    }
  }
  if (!rest.contains(scaled_x) || !rest.contains(scaled_mean)) return std::nullopt;
  norm.factor = rest.at(scaled_x);
  if (rest.contains(kOne)) norm.shift = rest.at(kOne);
  const Worked left =
      sum(Polynomial{{kOne, norm.factor}}, Polynomial{{kOne, rest.at(scaled_mean)}});
  if (!left || !left->empty() || rest.size() != (norm.shift ? 3 : 2)) return std::nullopt;
  return norm;
}

ValueId add_factor(Rewriter& edit, const Factor& factor, size_t rank) {
  const Extents extents = factor.is_number() ? Extents(rank, 1) : factor.extents;
  return edit.add_constant(Tensor::of_reals(DType::kF32, extents, factor.values));
}

ValueId add_scales(Rewriter& edit, ValueId y, const ScaledNorm& norm, const Origin& origin) {
  const size_t rank = edit.shape(y).size();
  const auto apply = [&](ScalarOp op, ValueId other) {
    Expr expr;
    const int left = expr.operand(0, DType::kF32);
    expr.apply(op, left, expr.operand(1, DType::kF32));
    y = edit.add(Map{expr}, {y, other}, origin);
  };
  if (!norm.factor.is_number() || norm.factor.at(0) != 1)
    apply(ScalarOp::kMul, add_factor(edit, norm.factor, rank));
  if (norm.gamma) apply(ScalarOp::kMul, *norm.gamma);
  if (norm.shift) apply(ScalarOp::kAdd, add_factor(edit, *norm.shift, rank));
  if (norm.beta) apply(ScalarOp::kAdd, *norm.beta);
  return y;
}

}  // namespace

ValueId add_norm(Rewriter& edit, ValueId x, const Norm& norm, const Origin& origin) {
  const Shape grouped = edit.shape(x);
  const auto reshape = edit.producer<Reshape>(x);
  for (const int members : norm.axes) {
    const bool has_groups =
        members > 0 && std::count(norm.axes.begin(), norm.axes.end(), members - 1) == 0;
    if (!reshape || !has_groups || norm.axes.size() < 2) continue;
    Shape joined = grouped;
    joined[members - 1] = grouped[members - 1] * grouped[members];
    joined.erase(joined.begin() + members);
    if (joined != edit.shape(reshape->inputs[0]) || !joined[members - 1].is_constant() ||
        joined[members - 1] == 0) {
      continue;
    }
    Norm group_norm{.channel_axis = members - 1,
                    .group_size = grouped[members].value(),
                    .epsilon = norm.epsilon};
    for (const int axis : norm.axes) {
      if (axis != members) group_norm.axes.push_back(axis < members ? axis : axis - 1);
    }
    return edit.reshape(edit.add(group_norm, reshape->inputs, origin), grouped, origin);
  }
  return edit.add(norm, {x}, origin);
}

Replacement recognise_spelled_norms(Rewriter& edit, const Node& node) {
  const TensorType& result = edit.result_type(node);
  if (node.as<Map>() == nullptr || result.element != DType::kF32) return {};
  const std::map<ValueId, const Node*> before = arithmetic_before(edit.graph(), node);
  for (const auto& [unused, mean] : before) {
    if (!is_mean_or_sum(*mean) || edit.graph().type(mean->inputs[0]) != result) continue;
    Algebra algebra(edit.graph(), *mean);
    for (const auto& [value, earlier] : before) algebra.add(value, *earlier);
    const Worked worked = algebra.work_out(node);
    const auto scaled = worked ? as_scaled_norm(*worked, algebra.unknowns()) : std::nullopt;
    if (!scaled) continue;

    const Norm norm{.axes = mean->as<Reduce>()->axes, .epsilon = algebra.epsilon()};
    const ValueId y = add_norm(edit, mean->inputs[0], norm, algebra.origin());
    return {add_scales(edit, y, *scaled, node.origin)};
  }
  return {};
}

}  // namespace cuboid::passes
