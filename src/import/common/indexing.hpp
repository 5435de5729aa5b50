#pragma once

#include "import/common/builder.hpp"

// The frameworks' gathers and scatters, in terms of the graph's two.
namespace cuboid::importer {

Value take(Value data, Value indices, int axis);  // NumPy's take

// Indices may be shorter than the data on the other axes.
Value gather_elements(Value data, Value indices, int axis);
Value scatter_elements(Value data, Value indices, Value updates, int axis,
                       Scatter::Combine combine);

// The last axis of `indices` holds coordinates into the data's leading axes.
Value gather_nd(Value data, Value indices, int batch_axes);
Value scatter_nd(Value data, Value indices, Value updates, Scatter::Combine combine);

}  // namespace cuboid::importer
