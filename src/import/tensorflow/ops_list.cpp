// TensorFlow 2's TensorList and TensorFlow 1's TensorArray. Neither reaches the graph.
#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/lists.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/patterns.hpp"

namespace cuboid::importer::tensorflow {
namespace {

bool is_array_op(const Call& call) { return call.node().op.starts_with("TensorArray"); }

// A TensorArray's ops take its flow last.
List list_input(Call& call) {
  call.accept("element_shape element_shape_except0 num_elements");  // the elements tell
  return call.list(is_array_op(call) ? call.input_count() - 1 : 0);
}

std::optional<Shape> if_complete(const std::optional<Shape>& shape) {
  return shape && std::ranges::count(*shape, Dim(-1)) == 0 ? shape : std::nullopt;
}

Value int32_scalar(Call& call, const Dim& value) {
  return cast(call.builder().dim_scalar(value), DType::kI32);
}

// Whether `indices` is 0, 1, 2, ...
bool counts_up(Value indices) {
  if (const std::optional<Tensor> tensor = indices.constant()) {
    for (int64_t i = 0; i < tensor->count(); ++i) {
      if (tensor->integer(i) != i) return false;
    }
    return indices.rank() == 1;
  }
  const Node node = producer_of(indices);
  const auto* op = node.as<Map>();
  return op != nullptr && op->expr.code.size() == 2 && op->expr.code[1].op == ScalarOp::kCast &&
         producer_of(*indices.source_through<Map>()).as<Iota>() != nullptr;
}

void import_new_list(Call& call) {
  const bool is_empty = call.is("EmptyTensorList");
  call.add_result(List{.type = call.type("element_dtype"),
                       .length = is_empty ? 0 : call.dim(1, "the list's length"),
                       .element_shape = if_complete(known_dims(call.input(0)))});
}

void import_new_array(Call& call) {
  // These only add checks, or name the array.
  call.accept("clear_after_read identical_element_shapes tensor_array_name element_shape");
  const PartialShape declared = call.node().shape("element_shape");
  const List list{.type = call.type("dtype"),
                  .length = call.dim(0, "the array's length"),
                  .grows = call.flag("dynamic_size"),
                  .element_shape = declared ? if_complete(to_shape(*declared)) : std::nullopt};
  call.add_result(list);
  call.add_result(list);
}

void import_from_tensor(Call& call) { call.add_result(list_of(call.input(0))); }

void import_scatter(Call& call) {
  List list = list_input(call);
  const bool is_array = is_array_op(call);
  const Value elements = call.input(is_array ? 2 : 1);
  const int indices = is_array ? 1 : 2;
  const bool replaces_all = list.length == elements.extent(0) || (list.grows && list.length == 0);
  if (replaces_all && counts_up(call.input(indices))) {
    call.add_result(list_of(elements));
    return;
  }
  int64_t row = 0;
  for (const int64_t position : call.constant_integers(indices, "the list of indices")) {
    list = with_element(std::move(list), position, squeeze(slice_axis(elements, 0, row++, 1), {0}));
  }
  call.add_result(list);
}

void import_get(Call& call) { call.add_result(element_at(list_input(call), call.input(1))); }

void import_set(Call& call) {
  List list = list_input(call);
  list.grows = call.flag("resize_if_index_out_of_bounds") || list.grows;
  call.add_result(with_element(list, call.constant_integer(1, "the index"), call.input(2)));
}

void import_push_back(Call& call) {
  List list = list_input(call);
  if (!list.length.is_constant()) refuse("the list's length must be fixed", kPinShapes);
  list.grows = true;
  call.add_result(with_element(list, list.length.value(), call.input(1)));
}

void import_resize(Call& call) {
  List list = list_input(call);
  const Dim length = call.dim(1, "the new length");
  if (length != list.length && list.stacked) refuse("a list made from a tensor cannot be resized");
  if (length.is_constant()) {
    list.written.erase(list.written.lower_bound(length.value()), list.written.end());
  }
  list.length = length;
  call.add_result(list);
}

void import_length(Call& call) { call.add_result(int32_scalar(call, list_input(call).length)); }

void import_stack(Call& call) { call.add_result(stack(call.builder(), list_input(call))); }

void import_gather(Call& call) {
  const Value all = stack(call.builder(), list_input(call));
  const Value indices = call.input(1);
  call.add_result(counts_up(indices) ? slice_axis(all, 0, 0, indices.extent(0))
                                     : take(all, indices, 0));
}

// Of elements that have one shape.
void import_concat(Call& call) {
  const Value all = stack(call.builder(), list_input(call));
  call.add_result(
      reshape(all, joined({all.extent(0) * all.extent(1)}, subshape(all.shape(), 2, all.rank()))));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"EmptyTensorList TensorListReserve", import_new_list},
    {"TensorArrayConcatV3", import_concat, "value lengths"},
    {"TensorArrayGatherV3 TensorListGather", import_gather},
    {"TensorArrayReadV3 TensorListGetItem", import_get},
    {"TensorArrayScatterV3 TensorListScatterIntoExistingList", import_scatter},
    {"TensorArraySizeV3 TensorListLength", import_length},
    {"TensorArrayV3", import_new_array, "handle flow"},
    {"TensorArrayWriteV3 TensorListSetItem", import_set},
    {"TensorListConcat TensorListConcatV2", import_concat, "tensor lengths"},
    {"TensorListFromTensor", import_from_tensor},
    {"TensorListPushBack", import_push_back},
    {"TensorListResize", import_resize},
    {"TensorListStack", import_stack},
});

}  // namespace

OpList list_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
