#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "import/keras/call.hpp"

// Small steps that several layers and functions share.
namespace cuboid::importer::keras {

// The axes in the setting `name`, ascending; all of them when it is None.
std::vector<int> axes_of(Call& call, std::string_view name, int rank);

// Runs `work` on x with its first `count` axes as one, and parts them again in the result.
Value with_one_batch_axis(Value x, int count, const std::function<Value(Value)>& work);
Value joined_batch(Value x, int count);
Value parted_batch(Value y, const Shape& batch);

Value flip(Value x, int axis);
Value with_trailing_axes(Value x, int rank);  // of extent 1, so that a mask broadcasts
Value plus_bias(Value x, const std::optional<Value>& bias);
Value zeros(GraphBuilder& builder, DType type, const Shape& shape);
Value choose(Value condition, Value then, Value otherwise);

// x / sqrt(max(sum of squares, least_sum)).
Value unit_length(Value x, const std::vector<int>& axes, double least_sum);
Value variance(Value x, const std::vector<int>& axes, bool keep_axes);
Value root_mean_square_norm(Value x, const std::vector<int>& axes, double epsilon);

// The mask that a recurrent or TimeDistributed layer hands on: none from Keras 3.16.
std::optional<Value> mask_after_steps(Call& call, const std::optional<Value>& mask);

// Says that something random is left out, if the model asks for it at inference.
void refuse_if_training(Call& call);

}  // namespace cuboid::importer::keras
