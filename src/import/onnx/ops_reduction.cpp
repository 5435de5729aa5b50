#include <array>
#include <limits>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

using Kind = Reduce::Kind;
using Axes = std::vector<int>;

template <Kind K>
Value plain(Value x, const Axes& axes) {
  return reduce(x, K, axes);
}

Value l1(Value x, const Axes& axes) { return reduce(unary(ScalarOp::kAbs, x), Kind::kSum, axes); }
Value sum_square(Value x, const Axes& axes) { return reduce(x * x, Kind::kSum, axes); }

Value l2(Value x, const Axes& axes) {
  return cast(unary(ScalarOp::kSqrt, sum_square(cast(x, working_type(x.type())), axes)), x.type());
}

Value log_sum(Value x, const Axes& axes) {
  const Value total = reduce(cast(x, working_type(x.type())), Kind::kSum, axes);
  return cast(unary(ScalarOp::kLog, total), x.type());
}

// Shifting by the maximum keeps exp in range; an infinite maximum would give NaN, so it is skipped.
Value log_sum_exp(Value given, const Axes& axes) {
  const Value x = cast(given, working_type(given.type()));
  const Value shift = map(reduce(x, Kind::kMax, axes), [](Scalar most) {
    return (abs(most) < std::numeric_limits<double>::infinity()).select(most, most.number(0));
  });
  return cast(log_sum(unary(ScalarOp::kExp, x - shift), axes) + shift, given.type());
}

template <Value (*Reduction)(Value, const Axes&)>
void import_reduce(Call& call) {
  const Value x = call.input(0);
  Axes axes = checked_axes(call.attribute_or_input("axes", 1).value_or(Extents{}), x.rank());
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  const Value result = Reduction(x, axes);
  call.set_result(call.flag("keepdims", true) ? result : squeeze(result, axes));
}

template <bool Largest>
void import_arg_reduce(Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(0, x.rank());
  const Value at =
      call.builder().add(ArgReduce{axis, Largest, call.flag("select_last_index")}, {x});
  call.set_result(call.flag("keepdims", true) ? at : squeeze(at, {axis}));
}

void import_top_k(Call& call) {
  const Value x = call.input(0);
  const Dim k = call.has_input(1) ? call.dim(1, "k") : Dim(call.integer("k"));
  call.accept("sorted");  // a sorted result is right for both values
  const int axis = call.axis(-1, x.rank());
  const bool largest = call.flag("largest", true);
  const auto results = call.builder().add_with_all_outputs(TopK{axis, k, largest}, {x});
  call.set_output(0, results[0]);
  call.set_output(1, results[1]);
}

template <Cumulate::Kind K>
void import_cumulate(Call& call) {
  const Value x = call.input(0);
  const int axis = checked_axis(call.constant_integer(1, "the axis"), x.rank());
  call.set_result(
      call.builder().add(Cumulate{K, axis, call.flag("exclusive"), call.flag("reverse")}, {x}));
}

Axes spatial_axes(Value x) {
  if (x.rank() < 2) fail("{} needs a batch and a channel axis", x.to_text());
  return axis_range(2, x.rank());
}

template <Kind K>
void import_global_pool(Call& call) {
  const Value x = call.input(0);
  call.set_result(reduce(x, K, spatial_axes(x)));
}

void import_global_lp_pool(Call& call) {
  const DType type = call.input(0).type();
  const Value x = cast(call.input(0), working_type(type));
  const double p = call.real("p", 2);
  if (!(p > 0)) fail("p is {}, but must be positive", p);
  const Value powers = map(x, [&](Scalar v) { return power(abs(v), p); });
  call.set_result(map(reduce(powers, Kind::kSum, spatial_axes(x)),
                      [&](Scalar total) { return power(total, 1 / p).cast(type); }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"ArgMax", 1, import_arg_reduce<true>},
    {"ArgMin", 1, import_arg_reduce<false>},
    {"CumProd", 26, import_cumulate<Cumulate::Kind::kProduct>},
    {"CumSum", 11, import_cumulate<Cumulate::Kind::kSum>},
    {"GlobalAveragePool", 1, import_global_pool<Kind::kMean>},
    {"GlobalLpPool", 2, import_global_lp_pool},
    {"GlobalMaxPool", 1, import_global_pool<Kind::kMax>},
    {"ReduceL1", 1, import_reduce<l1>},
    {"ReduceL2", 1, import_reduce<l2>},
    {"ReduceLogSum", 1, import_reduce<log_sum>},
    {"ReduceLogSumExp", 1, import_reduce<log_sum_exp>},
    {"ReduceMax", 1, import_reduce<plain<Kind::kMax>>},
    {"ReduceMean", 1, import_reduce<plain<Kind::kMean>>},
    {"ReduceMin", 1, import_reduce<plain<Kind::kMin>>},
    {"ReduceProd", 1, import_reduce<plain<Kind::kProduct>>},
    {"ReduceSum", 1, import_reduce<plain<Kind::kSum>>},
    {"ReduceSumSquare", 1, import_reduce<sum_square>},
    {"TopK", 1, import_top_k},
});

}  // namespace

OpList reduction_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
