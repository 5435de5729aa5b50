#include "cpu/onednn/post_ops.hpp"

#include <algorithm>

namespace cuboid::cpu::onednn {
namespace {

class Matcher {
 public:
  explicit Matcher(const Problem& problem) : problem_(problem), code_(problem.epilogue.code) {}

  // The fusion that takes the op's own result to instruction `index`.
  std::optional<Fusion> match(int index) const {
    const Instruction& instruction = code_[index];
    if (instruction.type != DType::kF32) return std::nullopt;
    if (instruction.op == ScalarOp::kOperand && instruction.integer == 0) return Fusion{};
    if (instruction.op != ScalarOp::kAdd && instruction.op != ScalarOp::kMax) return std::nullopt;
    const bool is_first_inner = !is_side_input(code_[instruction.arguments[0]]);
    const Instruction& other = code_[instruction.arguments[is_first_inner ? 1 : 0]];
    if (!is_side_input(other)) return std::nullopt;
    std::optional<Fusion> fusion = match(instruction.arguments[is_first_inner ? 0 : 1]);
    if (!fusion) return std::nullopt;
    const bool fits =
        instruction.op == ScalarOp::kAdd ? add(other, *fusion) : rectify(other, *fusion);
    return fits ? fusion : std::nullopt;
  }

 private:
  static bool is_side_input(const Instruction& instruction) {
    return instruction.op == ScalarOp::kConstant ||
           (instruction.op == ScalarOp::kOperand && instruction.integer > 0);
  }

  static bool rectify(const Instruction& floor, Fusion& fusion) {
    fusion.post_ops.push_back(PostOp::kRelu);
    return floor.op == ScalarOp::kConstant && floor.real == 0;
  }

  bool add(const Instruction& term, Fusion& fusion) const {
    if (term.op != ScalarOp::kOperand) return false;
    const Operand& operand = problem_.epilogue_operands[term.integer - 1];
    const int read = static_cast<int>(std::ssize(problem_.inputs) + term.integer - 1);
    const Extents& extents = problem_.outputs[0].extents;
    const bool is_per_channel =
        operand.extents.back() == extents.back() && operand.count() == extents.back();
    if (is_per_channel && !fusion.has_relu() && !fusion.bias) {
      fusion.bias = read;
      return true;
    }
    if (operand.extents != extents || fusion.residual) return false;
    fusion.residual = read;
    fusion.post_ops.push_back(PostOp::kAddResidual);
    return true;
  }

  const Problem& problem_;
  const std::vector<Instruction>& code_;
};

}  // namespace

bool Fusion::has_relu() const {
  return std::find(post_ops.begin(), post_ops.end(), PostOp::kRelu) != post_ops.end();
}

std::optional<Fusion> match_epilogue(const Problem& problem) {
  if (problem.epilogue.empty()) return Fusion{};
  return Matcher(problem).match(static_cast<int>(problem.epilogue.code.size()) - 1);
}

}  // namespace cuboid::cpu::onednn
