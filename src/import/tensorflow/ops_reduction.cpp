#include <algorithm>
#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/patterns.hpp"
#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {
namespace {

using Kind = Reduce::Kind;

bool is_square(Value x) {
  const Node node = producer_of(x);
  if (node.as<Map>() == nullptr) return false;
  const Instruction& last = node.as<Map>()->expr.code.back();
  return last.op == ScalarOp::kMul && last.arguments[0] == last.arguments[1];
}

Value reduced(Call& call, Value x, Kind kind) {
  std::vector<int> axes;
  for (const int64_t given : call.constant_integers(1, "the list of axes")) {
    const int axis = checked_axis(given, x.rank());
    if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
  }
  const bool keeps_axes = call.flag("keep_dims");
  const bool is_over_batch = std::ranges::count(axes, 0) > 0 && std::ssize(axes) == x.rank() - 1;
  if (kind == Kind::kMean && keeps_axes && is_over_batch && is_square(x)) {
    call.warn(std::string(kTrainingNormWarning));
  }
  // Keras's GroupNormalization counts by summing ones.
  if (const auto fill = fill_of(x); fill && kind == Kind::kSum && x.type() == DType::kF32) {
    Dim count = 1;
    Shape shape = x.shape();
    for (const int axis : axes) count = count * std::exchange(shape[axis], 1);
    const Value sums = expand(*fill * cast(call.builder().dim_scalar(count), x.type()), shape);
    return keeps_axes ? sums : squeeze(sums, axes);
  }
  return reduce(x, kind, axes, keeps_axes);
}

template <Kind Which>
void import_reduce(Call& call) {
  call.add_result(reduced(call, call.input(0), Which));
}

void import_euclidean_norm(Call& call) {
  const DType type = call.input(0).type();
  const Value x = cast(call.input(0), working_type(type));
  call.add_result(cast(unary(ScalarOp::kSqrt, reduced(call, x * x, Kind::kSum)), type));
}

void import_l2_loss(Call& call) {
  const DType type = call.input(0).type();
  const Value x = cast(call.input(0), working_type(type));
  call.add_result(map(reduce(x * x, Kind::kSum, axis_range(0, x.rank()), false),
                      [&](Scalar sum) { return (sum * 0.5).cast(type); }));
}

void import_arg_reduce(Call& call) {
  Value x = call.input(0);
  if (x.type() == DType::kBool) x = cast(x, DType::kU8);
  const int axis = call.axis(1, x.rank());
  const Value positions = call.builder().add(ArgReduce{axis, call.is("ArgMax")}, {x});
  call.add_result(cast(squeeze(positions, {axis}), call.type("output_type", DType::kI64)));
}

void import_cumulate(Call& call) {
  const Value x = call.input(0);
  const Cumulate op{call.is("Cumsum") ? Cumulate::Kind::kSum : Cumulate::Kind::kProduct,
                    call.axis(1, x.rank()), call.flag("exclusive"), call.flag("reverse")};
  call.add_result(call.builder().add(op, {x}));
}

void import_top_k(Call& call) {
  call.accept("sorted");  // it always is
  const Value x = call.input(0);
  const Dim k = call.is("TopK") ? Dim(call.integer("k")) : call.dim(1, "k");
  const std::vector<Value> results =
      call.builder().add_with_all_outputs(TopK{checked_axis(-1, x.rank()), k}, {x});
  call.add_result(results[0]);
  call.add_result(cast(results[1], call.type("index_type", DType::kI32)));
}

void import_softmax(Call& call) {
  const Value x = call.input(0);
  call.add_result(
      call.builder().add(Softmax{checked_axis(-1, x.rank()), call.is("LogSoftmax")}, {x}));
}

void import_matmul(Call& call) {
  call.accept("grad_a grad_b grad_x grad_y");  // hints for XLA
  const bool is_batched = !call.is("MatMul");
  const auto operand = [&](int index, std::string_view transposes) {
    Value x = call.input(index);
    if (x.rank() < 2) fail("{} is not a matrix", x.to_text());
    x = cast(x, call.type("Tout", x.type()));
    return call.flag(transposes) ? move_axis(x, -1, -2) : x;
  };
  const Value a = operand(0, is_batched ? "adj_x" : "transpose_a");
  call.add_result(matmul(a, operand(1, is_batched ? "adj_y" : "transpose_b")));
}

void import_einsum(Call& call) {
  call.add_result(einsum(call.string("equation"), call.inputs(0, call.input_count())));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"All Min", import_reduce<Kind::kMin>},
    {"Any Max", import_reduce<Kind::kMax>},
    {"ArgMax ArgMin", import_arg_reduce},
    {"Cumprod Cumsum", import_cumulate},
    {"Einsum", import_einsum},
    {"EuclideanNorm", import_euclidean_norm},
    {"L2Loss", import_l2_loss},
    {"LogSoftmax Softmax", import_softmax},
    {"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", import_matmul},
    {"Mean", import_reduce<Kind::kMean>},
    {"Prod", import_reduce<Kind::kProduct>},
    {"Sum", import_reduce<Kind::kSum>},
    {"TopK TopKV2", import_top_k, "values indices"},
});

}  // namespace

OpList reduction_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
