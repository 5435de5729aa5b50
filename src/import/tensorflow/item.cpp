#include "import/tensorflow/item.hpp"

#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {

Value Item::tensor() const {
  if (const auto* value = as<Value>()) return *value;
  if (is<Noise>()) refuse_random();
  refuse(text("a tensor is needed here, but this is {}", to_text()));
}

std::optional<double> Item::constant_scalar() const {
  const auto* value = as<Value>();
  const std::optional<Tensor> tensor = value != nullptr ? value->constant() : std::nullopt;
  return tensor && tensor->count() == 1 ? std::optional(tensor->real(0)) : std::nullopt;
}

std::string Item::to_text() const {
  if (const auto* value = as<Value>()) return value->to_text();
  if (is<List>()) return "a list";
  if (is<Noise>()) return "random numbers";
  return is<Dead>() ? "in a branch that is not taken" : "?";
}

}  // namespace cuboid::importer::tensorflow
