#include "import/keras/arrays.hpp"

#include <algorithm>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer::keras {

std::vector<int> axes_of(Call& call, std::string_view name, int rank) {
  if (!call.has(name)) return axis_range(0, rank);
  const Shape given = call.dims_of(call[name]);
  if (!is_static(given)) refuse_setting(name, call[name]);
  std::vector<int> axes = checked_axes(evaluate(given, {}), rank);
  std::ranges::sort(axes);
  return axes;
}

Value joined_batch(Value x, int count) {
  const Shape shape = x.shape();
  const Shape rest = subshape(shape, count, x.rank());
  return reshape(x, joined({element_count(subshape(shape, 0, count))}, rest));
}

Value parted_batch(Value y, const Shape& batch) {
  return reshape(y, joined(batch, subshape(y.shape(), 1, y.rank())));
}

Value with_one_batch_axis(Value x, int count, const std::function<Value(Value)>& work) {
  if (count == 1) return work(x);
  return parted_batch(work(joined_batch(x, count)), subshape(x.shape(), 0, count));
}

Value flip(Value x, int axis) {
  if (x.extent(axis) == Dim(1)) return x;
  return slice_axis(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
}

Value with_trailing_axes(Value x, int rank) {
  if (x.rank() > rank) fail("the mask {} has more than {} axes", x.to_text(), rank);
  return reshape(x, joined(x.shape(), Shape(rank - x.rank(), 1)));
}

Value plus_bias(Value x, const std::optional<Value>& bias) {
  return bias && !is_filled_with(*bias, 0) ? x + *bias : x;
}

Value zeros(GraphBuilder& builder, DType type, const Shape& shape) {
  return expand(builder.scalar(0, type), shape);
}

Value choose(Value condition, Value then, Value otherwise) {
  return map(condition, then, otherwise,
             [](Scalar c, Scalar a, Scalar b) { return c.select(a, b); });
}

// Squares leave the range of 16 bits early, so these three take them in the working type.
Value unit_length(Value given, const std::vector<int>& axes, double least_sum) {
  const Value x = cast(given, working_type(given.type()));
  const Value sum = reduce(map(x, [](Scalar v) { return v * v; }), Reduce::Kind::kSum, axes);
  return cast(
      map(x, sum, [&](Scalar v, Scalar s) { return v / sqrt(s.apply(ScalarOp::kMax, least_sum)); }),
      given.type());
}

Value variance(Value given, const std::vector<int>& axes, bool keep_axes) {
  const Value x = cast(given, working_type(given.type()));
  const Value mean = reduce(x, Reduce::Kind::kMean, axes);
  const Value squares = map(x, mean, [](Scalar v, Scalar centre) { return power(v - centre, 2); });
  return cast(reduce(squares, Reduce::Kind::kMean, axes, keep_axes), given.type());
}

Value root_mean_square_norm(Value given, const std::vector<int>& axes, double epsilon) {
  const Value x = cast(given, working_type(given.type()));
  const Value mean = reduce(map(x, [](Scalar v) { return v * v; }), Reduce::Kind::kMean, axes);
  return cast(map(x, mean, [&](Scalar v, Scalar m) { return v / sqrt(m + epsilon); }),
              given.type());
}

std::optional<Value> mask_after_steps(Call& call, const std::optional<Value>& mask) {
  return mask && call.is_since_keras3(16) ? std::nullopt : mask;
}

void refuse_if_training(Call& call) {
  if (!call.is_training()) return;
  refuse(
      "the model calls it with training=True, which makes it random, and an engine draws no "
      "random numbers",
      "build the model again without training=True on this call, and copy its weights with "
      "set_weights()");
}

}  // namespace cuboid::importer::keras
