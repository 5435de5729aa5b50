// Constants, and tensors that follow from shapes.
#include <algorithm>
#include <array>
#include <cmath>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

Value vector_of(Call& call, const Shape& values, DType type) {
  return cast(call.builder().dim_values(values, {std::ssize(values)}), type);
}

void import_const(Call& call) {
  call.accept("value");  // read here
  const NodeDef& node = call.node();
  Services& services = call.services();
  if (!services.constants.contains(&node)) {
    const Message tensor = node.attribute("value").message(kTensorField);
    services.constants.emplace(&node,
                               read_constant(call.builder(), tensor, services.file, node.name));
  }
  call.add_result(services.constants.at(&node));
}

void import_shape(Call& call) {
  for (const Value& x : call.inputs(0, call.input_count())) {
    call.add_result(vector_of(call, x.shape(), call.type("out_type", DType::kI32)));
  }
}

void import_size(Call& call) {
  const Dim count = element_count(call.input(0).shape());
  call.add_result(cast(call.builder().dim_scalar(count), call.type("out_type", DType::kI32)));
}

void import_rank(Call& call) {
  call.add_result(call.builder().scalar(call.input(0).rank(), DType::kI32));
}

void import_fill(Call& call) {
  call.add_result(expand(reshape(call.input(1), {}), call.dims(0, "the shape")));
}

void import_like(Call& call) {
  const Value x = call.input(0);
  call.add_result(expand(call.builder().scalar(call.is("OnesLike") ? 1 : 0, x.type()), x.shape()));
}

Dim range_length(Call& call) {
  GraphBuilder& builder = call.builder();
  const DType type = call.input(0).type();
  const auto number = [&](int index) { return reshape(call.input(index), {}).constant()->real(0); };
  const std::vector<Value> bounds = call.inputs(0, 3);
  if (is_float(type) && std::ranges::all_of(bounds, [](Value v) { return !!v.constant(); })) {
    if (number(2) == 0) fail("its step must not be 0");
    // TensorFlow rounds at each step, in the range's own type.
    const auto rounded = [&](double v) { return type == DType::kF64 ? v : static_cast<float>(v); };
    const double count = std::ceil(rounded(rounded(number(1) - number(0)) / number(2)));
    if (!(count >= 0 && count < 0x1p62)) fail("its step does not lead from its start to its limit");
    return static_cast<int64_t>(count);
  }
  std::array<Ratio, 3> ratios;
  for (int i = 0; i < 3; ++i) {
    const std::optional<Ratios> known = reshape(bounds[i], {}).ratios();
    if (!known) call.refuse_unknown(i, "a bound of the range");
    ratios[i] = known->front();
  }
  const auto& [start, limit, step] = ratios;
  const Dim sign = step.is_constant() && step.real() < 0 ? -1 : 1;
  builder.require_at_least(step.numerator * sign, 1, "the size of its step");
  const Dim span = (limit.numerator * start.denominator) - (start.numerator * limit.denominator);
  const Dim count = ceil_div(span * step.denominator * sign,
                             start.denominator * limit.denominator * step.numerator * sign);
  builder.require_at_least(count, 0, "the length of the range");
  return count;
}

void import_range(Call& call) {
  const Value indices = iota(call.builder(), range_length(call));
  if (is_filled_with(call.input(0), 0) && is_filled_with(call.input(2), 1)) {
    call.add_result(cast(indices, call.input(0).type()));
    return;
  }
  call.add_result(
      map(indices, call.input(0), call.input(2), [](Scalar index, Scalar start, Scalar step) {
        return start + (index.cast(start.type()) * step);
      }));
}

void import_lin_space(Call& call) {
  GraphBuilder& builder = call.builder();
  const Dim count = call.dim(2, "the number of values");
  const Value start = call.input(0);
  const Value step =
      (call.input(1) - start) / cast(builder.dim_scalar(max(count - 1, 1)), start.type());
  call.add_result(start + (cast(iota(builder, count), start.type()) * step));
}

void import_broadcast_args(Call& call) {
  Shape a = call.dims(0, "a shape");
  Shape b = call.dims(1, "a shape");
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& extent = a[a.size() - b.size() + i];
    if (extent == Dim(1)) extent = b[i];
    if (b[i] != Dim(1)) call.builder().require_equal(extent, b[i], "extents that broadcast");
  }
  call.add_result(vector_of(call, a, call.input(0).type()));
}

void import_invert_permutation(Call& call) {
  const Extents given = call.constant_integers(0, "the permutation");
  const std::vector<int> permutation = checked_axes(given, static_cast<int>(given.size()));
  Shape inverse(given.size());
  for (int i = 0; i < std::ssize(given); ++i) inverse[permutation[i]] = i;
  call.add_result(vector_of(call, inverse, call.input(0).type()));
}

// tf.tensordot works out its free axes with this.
void import_list_diff(Call& call) {
  const Extents all = call.constant_integers(0, "a list");
  const Extents removed = call.constant_integers(1, "a list");
  Shape kept;
  Shape positions;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (std::ranges::count(removed, all[i]) > 0) continue;
    kept.emplace_back(all[i]);
    positions.emplace_back(i);
  }
  call.add_result(vector_of(call, kept, call.input(0).type()));
  call.add_result(vector_of(call, positions, call.type("out_idx", DType::kI32)));
}

// For a matrix of that size, each element's column less its row.
Value diagonal_numbers(GraphBuilder& builder, const Dim& rows, const Dim& columns) {
  return iota(builder, columns, 1, 2) - iota(builder, rows, 0, 2);
}

void import_band_part(Call& call) {
  const Value x = call.input(0);
  const Value is_inside =
      map(diagonal_numbers(call.builder(), x.extent(-2), x.extent(-1)),
          cast(call.input(1), DType::kI64), cast(call.input(2), DType::kI64),
          [](Scalar number, Scalar below, Scalar above) {
            const Scalar is_high_enough = (below < 0).apply(ScalarOp::kOr, -below <= number);
            return is_high_enough.apply(ScalarOp::kAnd,
                                        (above < 0).apply(ScalarOp::kOr, number <= above));
          });
  call.add_result(
      map(is_inside, x, [](Scalar inside, Scalar v) { return inside.select(v, v.number(0)); }));
}

// As far as tf.eye and a plain tf.linalg.diag need it.
void import_matrix_diag(Call& call) {
  call.accept("align");  // of several diagonals
  const Value x = call.input(0);
  const Dim side = x.extent(-1);
  Value fill = call.builder().scalar(0, x.type());
  if (!call.is("MatrixDiag")) {
    const auto is_square = [&](int index) {
      const Dim size = call.dim(index, "the matrix's size");
      return size == Dim(-1) || size == side;
    };
    if (!is_filled_with(call.input(1), 0) || !is_square(2) || !is_square(3)) {
      refuse("only the main diagonal of a square matrix is supported");
    }
    fill = call.input(4);
  }
  call.add_result(map(diagonal_numbers(call.builder(), side, side), unsqueeze(x, {x.rank()}), fill,
                      [](Scalar number, Scalar v, Scalar other) {
                        return number.apply(ScalarOp::kEqual, 0).select(v, other);
                      }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"BroadcastArgs", import_broadcast_args},
    {"Const HostConst", import_const},
    {"Fill", import_fill},
    {"InvertPermutation", import_invert_permutation},
    {"LinSpace", import_lin_space},
    {"ListDiff", import_list_diff, "out idx"},
    {"MatrixBandPart", import_band_part},
    {"MatrixDiag MatrixDiagV2 MatrixDiagV3", import_matrix_diag},
    {"OnesLike ZerosLike", import_like},
    {"Range", import_range},
    {"Rank", import_rank},
    {"Shape ShapeN VariableShape", import_shape},
    {"Size", import_size},
});

}  // namespace

OpList source_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
