#pragma once

#include <string_view>

#include "import/keras/call.hpp"

namespace cuboid::importer::keras {

// Applies the activation in the setting `key`: a name, a function or a layer.
Value activate(Call& call, Value x, std::string_view key = "activation",
               std::string_view fallback = "linear");

// One of Keras 3's, by name. Its parameters are their defaults.
Value activate_by_name(std::string_view name, Value x);

// Refuses a layer whose activations are not Keras's own.
void check_activations(const Layer& layer, Dialect dialect);

// The ReLU layer's rule, with its settings from `call`.
Value general_relu(Call& call, Value x);

Value softmax_over(Value x, std::vector<int> axes, bool logarithm = false);
// Softmax in which the elements that `mask` rules out count for nothing.
Value masked_softmax(Value x, const std::optional<Value>& mask, const std::vector<int>& axes);
Value gated_linear(Value x, int64_t axis);
Value soft_shrink(Value x, double threshold);
Value hard_shrink(Value x, double threshold);
Value square_plus(Value x, double b);

}  // namespace cuboid::importer::keras
