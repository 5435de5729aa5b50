#pragma once

#include "import/tensorflow/item.hpp"

namespace cuboid::importer::tensorflow {

List list_of(Value stacked);
Value element_at(const List& list, Value index);
List with_element(List list, int64_t position, Value element);
Value stack(GraphBuilder& builder, const List& list);  // along a new axis 0

}  // namespace cuboid::importer::tensorflow
