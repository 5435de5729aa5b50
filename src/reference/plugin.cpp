#include "ir/plugin.hpp"

#include "reference/operations.hpp"

namespace cuboid::reference {

std::vector<Tensor> compute(const Plugin& op, const Call& call) {
  std::vector<const void*> inputs;
  for (const Tensor& input : call.inputs) inputs.push_back(input.bytes().data());
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const TensorType& type : op.call->outputs) {
    results.emplace_back(type.element, evaluate(type.shape, call.symbols));
    outputs.push_back(results.back().mutable_data<void>());
  }
  bind_plugin(*op.call, call.symbols, 1)(inputs, outputs);
  return results;
}

}  // namespace cuboid::reference
