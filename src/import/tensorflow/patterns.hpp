#pragma once

#include <optional>
#include <vector>

#include "import/common/builder.hpp"

// What TensorFlow spells out in many nodes, recognised in the graph built so far.
namespace cuboid::importer::tensorflow {

Node producer_of(Value x);

// The constant scalar that fills x, unless x is a scalar itself.
std::optional<Value> fill_of(Value x);

bool is_filled_with_dim(Value x, const Dim& value);

// Keras 3's TimeDistributed stacks its frames along axis 0, and then transposes them.
std::optional<Value> transpose_as_stack(Value x, const std::vector<int>& permutation);

// Keras's UpSampling3D splits an axis into slices, and concatenates each several times.
std::optional<Value> concat_as_upsampling(const std::vector<Value>& parts, int axis);

// tf.repeat adds an axis, tiles it and reshapes it away.
std::optional<Value> reshape_as_upsampling(Value x, const Shape& shape);

}  // namespace cuboid::importer::tensorflow
