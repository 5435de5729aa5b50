#include <cstring>

#include "cpu/kernels/kernels.hpp"
#include "cpu/machine.hpp"
#include "reference/operations.hpp"

namespace cuboid::cpu {
namespace {

class FallbackKernel final : public Kernel {
 public:
  explicit FallbackKernel(const Problem& problem)
      : op_(*problem.op),
        inputs_(problem.inputs),
        output_(problem.outputs[0]),
        symbols_(problem.symbols.begin(), problem.symbols.end()) {}

  void run(const Arguments& arguments) override {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::span bytes(static_cast<const std::byte*>(arguments.reads[i]), inputs_[i].bytes());
      inputs.emplace_back(inputs_[i].type, inputs_[i].extents, Bytes(nullptr, bytes));
    }
    const std::vector<Tensor> results =
        reference::compute_op(op_, {inputs, symbols_, output_.type, output_.extents});
    for (size_t i = 0; i < results.size(); ++i) {
      std::memcpy(arguments.outputs[i], results[i].bytes().data(), results[i].bytes().size());
    }
  }

 private:
  Op op_;
  std::vector<Operand> inputs_;
  Operand output_;
  std::vector<int64_t> symbols_;
};

}  // namespace

std::unique_ptr<Kernel> make_fallback(const Problem& problem) {
  // It holds a copy of the result, and for most ops a 64-bit copy of every tensor.
  auto bytes = static_cast<double>(problem.outputs[0].bytes());
  if (!std::holds_alternative<Map>(*problem.op)) {
    for (const std::vector<Operand>* operands : {&problem.inputs, &problem.outputs}) {
      for (const Operand& operand : *operands) bytes += 8 * static_cast<double>(operand.count());
    }
  }
  require_memory(bytes, "its working copies");
  return std::make_unique<FallbackKernel>(problem);
}

}  // namespace cuboid::cpu
