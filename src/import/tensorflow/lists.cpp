#include "import/tensorflow/lists.hpp"

#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer::tensorflow {
namespace {

constexpr int64_t kLongestSpelledOut = 1 << 16;

// An element that was never written is zeros.
Value element_at(GraphBuilder& builder, const List& list, int64_t position) {
  builder.require_at_least(position, 0, "the index");
  builder.require_at_least(list.length, position + 1, "the list's length");
  if (const auto found = list.written.find(position); found != list.written.end()) {
    return found->second;
  }
  if (list.stacked) return squeeze(slice_axis(*list.stacked, 0, position, 1), {0});
  if (!list.element_shape && list.written.empty()) {
    fail("element {} is read before it is written, and its shape is not known", position);
  }
  return expand(builder.scalar(0, list.type),
                list.written.empty() ? *list.element_shape : list.written.begin()->second.shape());
}

}  // namespace

List list_of(Value stacked) {
  return {.type = stacked.type(), .length = stacked.extent(0), .stacked = stacked};
}

Value element_at(const List& list, Value index) {
  if (list.current && list.current->first.id() == index.id()) return list.current->second;
  index = reshape(index, {});
  if (const auto position = index.constant()) {
    return element_at(index.builder(), list, position->integer(0));
  }
  return take(stack(index.builder(), list), index, 0);
}

List with_element(List list, int64_t position, Value element) {
  GraphBuilder& builder = element.builder();
  if (position < 0 || position >= kLongestSpelledOut) fail("index {} is out of range", position);
  if (list.grows) list.length = max(list.length, position + 1);
  builder.require_at_least(list.length, position + 1, "the list's length");
  list.written.insert_or_assign(position, element);
  list.current.reset();
  return list;
}

Value stack(GraphBuilder& builder, const List& list) {
  if (list.written.empty() && list.stacked) return *list.stacked;
  if (list.written.empty()) {
    if (!list.element_shape) fail("the list is empty, and its elements' shape is not known");
    return expand(builder.scalar(0, list.type), joined({list.length}, *list.element_shape));
  }
  if (!list.length.is_constant() || list.length.value() > kLongestSpelledOut) {
    refuse("a list that is written element by element needs a fixed length", kPinShapes);
  }
  std::vector<Value> elements;
  for (int64_t position = 0; position < list.length.value(); ++position) {
    elements.push_back(unsqueeze(element_at(builder, list, position), {0}));
  }
  return concat(elements, 0);
}

}  // namespace cuboid::importer::tensorflow
