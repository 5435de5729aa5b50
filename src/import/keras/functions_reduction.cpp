#include <array>
#include <cmath>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

using Kind = Reduce::Kind;

constexpr std::string_view kReduction =
    "x|input_tensor axis|axes|reduction_indices keepdims|keep_dims";

bool is_of_keras(const Call& call) { return call.layer().family == Layer::Family::kOperation; }

Value reduced(Call& call, Value x, Kind kind) {
  return reduce(x, kind, axes_of(call, "axis", x.rank()), call.flag("keepdims"));
}

// Keras adds narrow integers and bools as int32, where TensorFlow keeps the type.
Value summand(Call& call) {
  const Value x = call.input();
  if (call.has("dtype")) return cast(x, dtype_named(call["dtype"].text()));
  return is_of_keras(call) && !is_float(x.type()) && size_bytes(x.type()) < 4 ? cast(x, DType::kI32)
                                                                              : x;
}

template <Kind kKind>
void import_total(Call& call) {
  call.add_output(reduced(call, summand(call), kKind));
}

void import_mean(Call& call) {
  if (call.has("weights")) refuse_setting("weights", call["weights"]);
  call.add_output(
      reduced(call, is_of_keras(call) ? call.float_input() : call.input(), Kind::kMean));
}

template <Kind kKind>
void import_extreme(Call& call) {
  const Value y = reduced(call, call.input(), kKind);
  if (!call.has("initial")) return call.add_output(y);
  const ScalarOp op = kKind == Kind::kMax ? ScalarOp::kMax : ScalarOp::kMin;
  call.add_output(binary(op, y, call.value("initial", y.type())));
}

template <Kind kKind>
void import_logical(Call& call) {
  call.add_output(reduced(call, cast(call.input(), DType::kBool), kKind));
}

Value variance_of(Call& call) {
  const Value x = call.float_input();
  return variance(x, axes_of(call, "axis", x.rank()), call.flag("keepdims"));
}

void import_moments(Call& call) {
  call.ignore("synchronized");
  call.add_output(reduced(call, call.float_input(), Kind::kMean));
  call.add_output(variance_of(call));
}

void import_log_sum_exp(Call& call) {
  const Value x = call.float_input();
  // An infinite peak would turn the differences into NaN.
  const Value peak = map(reduce(x, Kind::kMax, axes_of(call, "axis", x.rank())),
                         [](Scalar v) { return (abs(v) < INFINITY).select(v, v.number(0)); });
  const Value total = reduced(call, unary(ScalarOp::kExp, x - peak), Kind::kSum);
  call.add_output(unary(ScalarOp::kLog, total) + reshape(peak, total.shape()));
}

Value length_of(Value x, double order, const std::vector<int>& axes, bool keep_axes) {
  const Value sizes = unary(ScalarOp::kAbs, x);
  if (std::isinf(order)) return reduce(sizes, order > 0 ? Kind::kMax : Kind::kMin, axes, keep_axes);
  if (!(order > 0)) refuse(text("cuboid has no norm of order {}", order));
  const Value total =
      reduce(map(sizes, [&](Scalar v) { return power(v, order); }), Kind::kSum, axes, keep_axes);
  return map(total, [&](Scalar v) { return order == 2 ? sqrt(v) : power(v, 1 / order); });
}

void import_norm(Call& call) {
  const Value x = call.float_input();
  const std::vector<int> axes = axes_of(call, "axis", x.rank());
  const Data& order = call["ord"];
  const bool is_plain = order.is_none() ||
                        (order.is_text() && (order.text() == "euclidean" || order.text() == "fro"));
  // Over two axes, a number names a norm of matrices.
  const bool is_of_vectors = axes.size() == 1 || (!call.has("axis") && !is_of_keras(call));
  if (!is_plain && (order.is_text() || !is_of_vectors)) refuse_setting("ord", order);
  call.add_output(length_of(x, is_plain ? 2 : order.real(), axes, call.flag("keepdims")));
}

void import_l2_normalize(Call& call) {
  const Value x = call.float_input();
  call.add_output(unit_length(x, axes_of(call, "axis", x.rank()), call.real("epsilon", 1e-12)));
}

void import_normalize(Call& call) {
  const Value x = call.float_input();
  const double least = call.real("epsilon", 1e-7);
  const Value length = length_of(x, call.real("order", 2), axes_of(call, "axis", x.rank()), true);
  call.add_output(
      map(x, length, [&](Scalar v, Scalar n) { return v / n.apply(ScalarOp::kMax, least); }));
}

// With no axis, Keras works on all elements in a row, and TensorFlow along the first axis.
std::pair<Value, int> along_one_axis(Call& call, Value x) {
  if (!call.has("axis") && is_of_keras(call)) return {reshape(x, {element_count(x.shape())}), 0};
  return {x, checked_axis(call.integer("axis", 0), x.rank())};
}

template <bool kLargest>
void import_arg_extreme(Call& call) {
  const auto [x, axis] = along_one_axis(call, call.input());
  const Value found = call.builder().add(ArgReduce{axis, kLargest}, {x});
  const DType usual = is_of_keras(call) ? DType::kI32 : DType::kI64;
  const Value y =
      cast(found, call.has("output_type") ? dtype_named(call["output_type"].text()) : usual);
  call.add_output(call.flag("keepdims") ? with_rank(y, call.input().rank()) : squeeze(y, {axis}));
}

template <Cumulate::Kind kKind>
void import_running(Call& call) {
  const auto [x, axis] = along_one_axis(call, summand(call));
  call.add_output(
      call.builder().add(Cumulate{kKind, axis, call.flag("exclusive"), call.flag("reverse")}, {x}));
}

void import_top_k(Call& call) {
  call.ignore("sorted is_stable");
  const Value x = call.input();
  const TopK top{checked_axis(-1, x.rank()), call.has("k") ? call.dim_of(call["k"]) : 1};
  const std::vector<Value> found = call.builder().add_with_all_outputs(top, {x});
  call.add_output(found[0]);
  call.add_output(cast(
      found[1], call.has("index_type") ? dtype_named(call["index_type"].text()) : DType::kI32));
}

constexpr std::string_view kRunning = "x axis exclusive reverse";
constexpr std::string_view kPosition = "x|input axis|dimension output_type";

constexpr auto kFunctions = std::to_array<FunctionEntry>({
    {"reduce_sum", "Sum", "Sum", kReduction, import_total<Kind::kSum>},
    {"reduce_prod", "Prod", "Prod", kReduction, import_total<Kind::kProduct>},
    {"reduce_mean", "Mean", "Mean", kReduction, import_mean},
    {"", "Average", "", "x weights", import_mean},
    {"reduce_max", "Max Amax", "Max", kReduction, import_extreme<Kind::kMax>},
    {"reduce_min", "Min Amin", "Min", kReduction, import_extreme<Kind::kMin>},
    {"reduce_any", "Any", "Any", kReduction, import_logical<Kind::kMax>},
    {"reduce_all", "All", "All", kReduction, import_logical<Kind::kMin>},
    {"reduce_variance", "Var", "", kReduction,
     [](Call& call) { call.add_output(variance_of(call)); }},
    {"reduce_std", "Std", "", kReduction,
     [](Call& call) { call.add_output(unary(ScalarOp::kSqrt, variance_of(call))); }},
    {"moments", "Moments", "", kReduction, import_moments},
    {"reduce_logsumexp", "Logsumexp", "", kReduction, import_log_sum_exp},
    {"norm", "Norm", "", "x|tensor ord axis keepdims|keep_dims", import_norm},
    {"l2_normalize", "", "", "x axis|dim epsilon", import_l2_normalize},
    {"", "Normalize", "", "x", import_normalize},
    {"argmax", "Argmax", "ArgMax", kPosition, import_arg_extreme<true>},
    {"argmin", "Argmin", "ArgMin", kPosition, import_arg_extreme<false>},
    {"cumsum", "Cumsum", "Cumsum", kRunning, import_running<Cumulate::Kind::kSum>},
    {"cumprod", "Cumprod", "Cumprod", kRunning, import_running<Cumulate::Kind::kProduct>},
    {"top_k", "TopK", "TopKV2", "x|input k", import_top_k},
});

}  // namespace

FunctionList reduction_functions() { return kFunctions; }

}  // namespace cuboid::importer::keras
