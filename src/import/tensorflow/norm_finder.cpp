#include "import/tensorflow/norm_finder.hpp"

#include <algorithm>

#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/call.hpp"
#include "import/tensorflow/patterns.hpp"
#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {
namespace {

using enum Moment::Kind;

constexpr std::string_view kAdds = "Add AddV2";
constexpr std::string_view kDivisions = "Div DivNoNan RealDiv";

Moment as(Moment moment, Moment::Kind kind) {
  moment.kind = kind;
  return moment;
}

bool are_of_one_norm(const Moment* a, const Moment* b) {
  return a != nullptr && b != nullptr && a->x.id() == b->x.id() && a->axes == b->axes;
}

bool is_count_of(Value divisor, const Moment& sum) {
  Dim count = 1;
  for (const int axis : sum.axes) count = count * sum.x.extent(axis);
  if (!count.is_constant()) return is_filled_with_dim(divisor, count);
  return is_filled_with(fill_of(divisor).value_or(divisor), static_cast<float>(count.value()));
}

// A group norm splits the channels, and takes its statistics over the last part among others.
bool splits_channels(const Moment& norm) {
  const int rank = norm.x.rank();
  const auto is_per_channel = [&](const std::optional<Value>& v) {
    if (!v) return true;
    return v->rank() <= rank &&
           subshape(with_rank(*v, rank).shape(), 0, rank - 2) == Shape(rank - 2, 1);
  };
  return norm.axes.size() >= 2 && norm.axes.back() == rank - 1 && norm.axes.end()[-2] < rank - 2 &&
         is_static(subshape(norm.x.shape(), rank - 2, rank)) && norm.x.extent(-1) != Dim(0) &&
         is_per_channel(norm.gamma) && is_per_channel(norm.beta);
}

Value normalised(const Moment& norm) {
  const Value x = norm.x;
  Norm op{.axes = norm.axes, .epsilon = norm.epsilon};
  if (!splits_channels(norm)) return affine(x.builder().add(op, {x}), norm.gamma, norm.beta);

  const int rank = x.rank();
  const Shape split = subshape(x.shape(), rank - 2, rank);
  const auto merged = [&](const std::optional<Value>& v) -> std::optional<Value> {
    return v ? std::optional(reshape(expand(*v, split), {element_count(split)})) : std::nullopt;
  };
  op.axes.pop_back();
  op.channel_axis = rank - 2;
  op.group_size = split.back().value();
  const Value whole = reshape(x, joined(subshape(x.shape(), 0, rank - 2), {element_count(split)}));
  return reshape(affine(x.builder().add(op, {whole}), merged(norm.gamma), merged(norm.beta)),
                 x.shape());
}

}  // namespace

const Moment* NormFinder::find(Value value, Moment::Kind kind) const {
  const auto found = moments_.find(value.id());
  return found != moments_.end() && found->second.kind == kind ? &found->second : nullptr;
}

Value NormFinder::follow(Call& call, Value result) {
  if (!is_float(result.type()) || result.constant()) return result;
  std::optional<Moment> moment;
  if (call.is("Mean Sum")) {
    moment = after_reduction(call);
  } else if (call.is("Neg Rsqrt Sqrt Square Inv Reciprocal")) {
    moment = after_unary(call);
  } else if (call.is(kAdds) || call.is(kDivisions) ||
             call.is("Maximum Mul SquaredDifference Sub")) {
    const Value a = call.input(0);
    const Value b = call.input(1);
    const bool commutes = call.is(kAdds) || call.is("Maximum Mul SquaredDifference");
    moment = finished(call, a, b);
    if (!moment && commutes) moment = finished(call, b, a);
    if (moment) {
      if (result.shape() != moment->x.shape()) return result;
      result = normalised(*moment);
    }
    if (!moment) moment = after_binary(call, a, b);
    if (!moment && commutes) moment = after_binary(call, b, a);
  }
  if (!moment || result.id() == call.input(0).id()) return result;
  const bool is_over_batch = !moment->axes.empty() && moment->axes.front() == 0 &&
                             std::ssize(moment->axes) == moment->x.rank() - 1;
  if (moment->kind == kVariance && is_over_batch && find(call.input(0), kVariance) == nullptr) {
    call.warn(std::string(kTrainingNormWarning));
  }
  moments_.emplace(result.id(), *moment);
  return result;
}

std::optional<Moment> NormFinder::after_reduction(Call& call) const {
  const Value x = call.input(0);
  std::vector<int> axes;
  for (const int64_t axis : call.constant_integers(1, "the list of axes")) {
    axes.push_back(checked_axis(axis, x.rank()));
  }
  std::ranges::sort(axes);
  if (!call.flag("keep_dims") || axes.empty() || std::ranges::adjacent_find(axes) != axes.end()) {
    return std::nullopt;
  }
  const bool is_mean = call.is("Mean");
  if (const Moment* from = find(x, kSquaredDeviation); from != nullptr && from->axes == axes) {
    return as(*from, is_mean ? kVariance : kSumOfSquares);
  }
  if (const Moment* from = find(x, kCentred); from != nullptr && from->axes == axes && is_mean) {
    return as(*from, kZero);
  }
  if (const Moment* from = find(x, kSquare); from != nullptr && is_mean) {
    return Moment{kMeanSquare, from->x, axes};
  }
  return Moment{is_mean ? kMean : kSum, x, axes};
}

std::optional<Moment> NormFinder::after_unary(const Call& call) const {
  struct Rule {
    std::string_view ops;
    Moment::Kind from;
    Moment::Kind to;
  };
  constexpr Rule kRules[] = {{"Neg", kMean, kMinusMean},
                             {"Square", kMean, kSquaredMean},
                             {"Square", kZero, kZero},
                             {"Square", kCentred, kSquaredDeviation},
                             {"Rsqrt", kVariance, kFactor},
                             {"Sqrt", kVariance, kDeviation},
                             {"Inv Reciprocal", kDeviation, kFactor}};
  for (const Rule& rule : kRules) {
    const Moment* from = find(call.input(0), rule.from);
    if (from != nullptr && call.is(rule.ops)) return as(*from, rule.to);
  }
  return call.is("Square") ? std::optional(Moment{kSquare, call.input(0)}) : std::nullopt;
}

std::optional<Moment> NormFinder::after_binary(const Call& call, Value a, Value b) const {
  const auto pair = [&](Moment::Kind first, Moment::Kind second) {
    return are_of_one_norm(find(a, first), find(b, second));
  };
  const Moment* variance = find(a, kVariance);
  const double number = b.rank() == 0 ? Item{b}.constant_scalar().value_or(-1) : -1;
  if (const Moment* mean = find(b, kMean); mean != nullptr && mean->x.id() == a.id()) {
    if (call.is("Sub")) return as(*mean, kCentred);
    if (call.is("SquaredDifference")) return as(*mean, kSquaredDeviation);
  }
  if (call.is("Sub")) {
    if (pair(kMeanSquare, kSquaredMean)) return as(*find(a, kMeanSquare), kVariance);
    if (pair(kVariance, kZero)) return *variance;
    if (const Moment* scaled = find(b, kScaledMean)) {
      Moment offset = as(*scaled, kOffset);
      offset.beta = a;
      return offset;
    }
  } else if (call.is("Maximum")) {
    if (variance != nullptr && number == 0) return *variance;
  } else if (call.is(kDivisions)) {
    for (const auto& [sum, mean] : {std::pair(kSum, kMean), std::pair(kSumOfSquares, kVariance)}) {
      const Moment* from = find(a, sum);
      if (from != nullptr && is_count_of(b, *from) && b.rank() <= a.rank() &&
          element_count(expand(a, b.shape()).shape()) == element_count(a.shape())) {
        return as(*from, mean);
      }
    }
  } else if (call.is(kAdds)) {
    if (variance != nullptr && number > 0) {
      Moment sum = *variance;
      sum.epsilon += number;
      return sum;
    }
    if (const Moment* offset = find(a, kOffset); offset != nullptr && !offset->beta) {
      Moment sum = *offset;
      sum.beta = b;
      return sum;
    }
  } else if (const Moment* factor = find(b, kFactor); factor != nullptr && call.is("Mul")) {
    Moment product = *factor;
    product.factor = b.id();
    if (a.id() == factor->x.id()) return as(product, kScaled);
    if (pair(kMean, kFactor)) return as(product, kScaledMean);
    if (pair(kMinusMean, kFactor)) return as(product, kOffset);
    product.gamma = a;
    if (!factor->gamma) return product;
  }
  return std::nullopt;
}

std::optional<Moment> NormFinder::finished(const Call& call, Value a, Value b) const {
  if (const Moment* norm = find(a, kNorm); norm != nullptr && b.constant() && !norm->beta) {
    Moment wider = *norm;
    if (!call.is(kAdds) && (!call.is("Mul") || norm->gamma)) return std::nullopt;
    (call.is(kAdds) ? wider.beta : wider.gamma) = b;
    return wider;
  }
  if (call.is(kAdds)) {
    const Moment* scaled = find(a, kScaled);
    const Moment* offset = find(b, kOffset);
    if (!are_of_one_norm(scaled, offset) || scaled->factor != offset->factor) return std::nullopt;
    return as(*offset, kNorm);
  }
  const Moment* scale = find(b, call.is("Mul") ? kFactor : kDeviation);
  if (!call.is("Mul Div RealDiv") || !are_of_one_norm(find(a, kCentred), scale))
    return std::nullopt;
  return as(*scale, kNorm);
}

}  // namespace cuboid::importer::tensorflow
