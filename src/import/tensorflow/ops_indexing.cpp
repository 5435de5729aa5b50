#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/patterns.hpp"

namespace cuboid::importer::tensorflow {
namespace {

// One element of a vector of indices. In x[:, t], the others are known although t is not.
Value element_of(Value vector, int64_t position) {
  if (vector.rank() != 1 || position >= fixed_extent(vector, 0, "the number of indices")) {
    fail("its lists of indices must have one length");
  }
  const Node node = producer_of(vector);
  if (node.as<Concat>() != nullptr && std::ssize(node.inputs) == vector.extent(0).value()) {
    const Value part(vector.builder(), node.inputs[position]);
    const auto is_single = [&](ValueId id) { return vector.builder().graph().shape(id)[0] == 1; };
    if (std::ranges::all_of(node.inputs, is_single)) return reshape(part, {});
  }
  return reshape(slice_axis(vector, 0, position, 1), {});
}

std::optional<Dim> known_element(Value vector, int64_t position) {
  if (const auto all = known_dims(vector); all && position < std::ssize(*all)) {
    return (*all)[position];
  }
  const auto dims = known_dims(element_of(vector, position));
  return dims ? std::optional(dims->front()) : std::nullopt;
}

void import_slice(Call& call) {
  Value x = call.input(0);
  const Value begin = call.input(1);
  const Shape sizes = call.dims(2, "the list of sizes");
  if (std::ssize(sizes) != x.rank()) fail("its sizes do not fit {}", x.to_text());
  auto ranges = whole_ranges(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const std::optional<Dim> start = known_element(begin, axis)) {
      ranges[axis] = {*start, sizes[axis] == Dim(-1) ? x.extent(axis) - *start : sizes[axis]};
      continue;
    }
    if (sizes[axis] == Dim(-1)) call.refuse_unknown(1, "the start of a slice to the end");
    const Value start = cast(element_of(begin, axis), DType::kI64);
    x = take(x, iota(call.builder(), sizes[axis]) + start, axis);
    ranges[axis].count = sizes[axis];
  }
  call.add_result(slice(x, ranges));
}

// Python's x[a:b:c, i, ..., None]: each entry of the lists has a bit in each mask.
void import_strided_slice(Call& call) {
  Value x = call.input(0);
  GraphBuilder& builder = call.builder();
  const Extents steps = call.constant_integers(3, "the list of strides");
  const int count = static_cast<int>(steps.size());
  if (count > 32) fail("it has too many indices");
  const auto mask = [&](std::string_view name) {
    return [bits = call.integer(name, 0)](int entry) { return ((bits >> entry) & 1) != 0; };
  };
  const auto is_open_begin = mask("begin_mask");
  const auto is_open_end = mask("end_mask");
  const auto is_ellipsis = mask("ellipsis_mask");
  const auto is_new_axis = mask("new_axis_mask");
  const auto is_index = mask("shrink_axis_mask");
  int unnamed_axes = x.rank();
  for (int i = 0; i < count; ++i) unnamed_axes -= is_ellipsis(i) || is_new_axis(i) ? 0 : 1;
  if (unnamed_axes < 0) fail("it has more indices than {} has axes", x.to_text());

  auto ranges = whole_ranges(x.shape());
  Shape shape;
  int axis = 0;
  const auto keep_unnamed_axes = [&] {
    for (; unnamed_axes > 0; --unnamed_axes) shape.push_back(x.extent(axis++));
  };
  for (int i = 0; i < count; ++i) {
    const auto bound = [&](int input, bool is_open) {
      constexpr int64_t kFarOut = int64_t{1} << 60;
      if (is_open) return Dim((input == 1) == (steps[i] > 0) ? -kFarOut : kFarOut);
      const std::optional<Dim> known = known_element(call.input(input), i);
      if (!known) call.refuse_unknown(input, "a bound of the slice");
      return *known;
    };
    if (is_ellipsis(i)) {
      keep_unnamed_axes();
    } else if (is_new_axis(i)) {
      shape.emplace_back(1);
    } else if (!is_index(i)) {
      ranges[axis] = python_range(builder, x.extent(axis), bound(1, is_open_begin(i)),
                                  bound(2, is_open_end(i)), steps[i]);
      shape.push_back(ranges[axis++].count);
    } else if (const std::optional<Dim> index = known_element(call.input(1), i)) {
      const bool is_from_end = index->upper_bound().value_or(0) < 0;
      ranges[axis] = {is_from_end ? *index + x.extent(axis) : *index, 1};
      ++axis;
    } else {
      x = take(x, reshape(element_of(call.input(1), i), {1}), axis);
      ranges[axis++].count = 1;
    }
  }
  keep_unnamed_axes();
  call.add_result(reshape(slice(x, ranges), shape));
}

void import_gather(Call& call) {
  call.accept("validate_indices");  // they always are
  const Value data = call.input(0);
  const Value indices = call.input(1);
  int64_t batch_axes = call.integer("batch_dims", 0);
  if (batch_axes < 0) batch_axes += indices.rank();
  if (batch_axes < 0 || batch_axes > indices.rank()) fail("its batch_dims is out of range");
  int axis = call.is("GatherV2") ? call.axis(2, data.rank()) : 0;
  if (axis == 0) axis = checked_axis(batch_axes, data.rank());
  if (axis < batch_axes) fail("its axis lies among its batch axes");
  if (batch_axes == 0) {
    call.add_result(take(data, indices, axis));
    return;
  }
  const Shape picks = subshape(indices.shape(), static_cast<int>(batch_axes), indices.rank());
  Shape flat = subshape(indices.shape(), 0, static_cast<int>(batch_axes));
  flat.resize(data.rank(), 1);
  flat[axis] = element_count(picks);
  const Value gathered = call.builder().add(Gather{axis}, {data, reshape(indices, flat)});
  call.add_result(reshape(gathered, joined(joined(subshape(gathered.shape(), 0, axis), picks),
                                           subshape(data.shape(), axis + 1, data.rank()))));
}

// An index out of range fails the run.
void check_bad_indices_policy(Call& call) {
  const std::string_view policy = call.string("bad_indices_policy", "");
  if (policy == "IGNORE") call.refuse_attribute("bad_indices_policy", policy);
}

void import_gather_nd(Call& call) {
  check_bad_indices_policy(call);
  call.add_result(gather_nd(call.input(0), call.input(1), 0));
}

void import_scatter_nd(Call& call) {
  check_bad_indices_policy(call);
  const Value updates = call.input(1);
  const Value zeros = expand(call.builder().scalar(0, updates.type()), call.dims(2, "the shape"));
  const auto combine =
      updates.type() == DType::kBool ? Scatter::Combine::kMax : Scatter::Combine::kAdd;
  call.add_result(scatter_nd(zeros, call.input(0), updates, combine));
}

template <Scatter::Combine Combine>
void import_tensor_scatter(Call& call) {
  check_bad_indices_policy(call);
  const Value updates =
      call.is("TensorScatterSub") ? unary(ScalarOp::kNeg, call.input(2)) : call.input(2);
  call.add_result(scatter_nd(call.input(0), call.input(1), updates, Combine));
}

void import_one_hot(Call& call) {
  const Value indices = cast(call.input(0), DType::kI64);
  const int rank = indices.rank() + 1;
  const int axis = checked_axis(call.integer("axis", -1), rank);
  const Value is_hot = binary(ScalarOp::kEqual, unsqueeze(indices, {axis}),
                              iota(call.builder(), call.dim(1, "the depth"), axis, rank));
  call.add_result(map(is_hot, call.input(2), call.input(3),
                      [](Scalar hot, Scalar on, Scalar off) { return hot.select(on, off); }));
}

void import_reverse_sequence(Call& call) {
  const Value x = call.input(0);
  const std::vector<int> axes =
      checked_axes(Extents{call.integer("batch_dim", 0), call.integer("seq_dim")}, x.rank());
  const Value sources =
      map(iota(call.builder(), x.extent(axes[1]), axes[1], x.rank()),
          along_axis(cast(call.input(1), DType::kI64), axes[0], x.rank()),
          [](Scalar at, Scalar length) { return (at < length).select(length - at - 1, at); });
  call.add_result(call.builder().add(Gather{axes[1]}, {x, sources}));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Gather GatherV2 ResourceGather", import_gather},
    {"GatherNd ResourceGatherNd", import_gather_nd},
    {"OneHot", import_one_hot},
    {"ReverseSequence", import_reverse_sequence},
    {"ScatterNd", import_scatter_nd},
    {"Slice", import_slice},
    {"StridedSlice", import_strided_slice},
    {"TensorScatterAdd TensorScatterSub", import_tensor_scatter<Scatter::Combine::kAdd>},
    {"TensorScatterMax", import_tensor_scatter<Scatter::Combine::kMax>},
    {"TensorScatterMin", import_tensor_scatter<Scatter::Combine::kMin>},
    {"TensorScatterUpdate", import_tensor_scatter<Scatter::Combine::kReplace>},
});

}  // namespace

OpList indexing_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
