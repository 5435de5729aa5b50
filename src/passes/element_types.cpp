// Leaves back ends fewer element types to compute in.
#include <algorithm>
#include <unordered_map>

#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

bool mentions_half(const Expr& expr) {
  return std::any_of(expr.code.begin(), expr.code.end(),
                     [](const Instruction& instruction) { return is_half(instruction.type); });
}

// Half arithmetic becomes float32, but a cast to a half type still rounds.
Expr widened(const Expr& expr) {
  Expr wide;
  std::vector<int> new_index;
  for (Instruction instruction : expr.code) {
    const bool rounds = instruction.op == ScalarOp::kCast && is_half(instruction.type) &&
                        expr.code[instruction.arguments[0]].type != instruction.type;
    for (int i = 0; i < arity(instruction.op); ++i) {
      instruction.arguments[i] = new_index[instruction.arguments[i]];
    }
    if (is_half(instruction.type) && !rounds) instruction.type = DType::kF32;
    wide.code.push_back(instruction);
    const int index = static_cast<int>(wide.code.size()) - 1;
    new_index.push_back(rounds ? wide.cast(index, DType::kF32) : index);
  }
  return wide.simplified(new_index.back());
}

ValueId add_cast(Rewriter& edit, ValueId value, DType type, const Origin& origin) {
  Expr expr;
  expr.cast(expr.operand(0, edit.element(value)), type);
  return edit.add(Map{expr}, {value}, origin);
}

// Each half value gets a float32 twin, which is what nodes read. So the casts back to half that
// follow each node survive only at the graph's outputs.
class HalfWidener {
 public:
  Replacement operator()(Rewriter& edit, const Node& node) {
    const auto* map = node.as<Map>();
    const auto holds_half = [&](ValueId value) { return is_half(edit.element(value)); };
    const auto* scan = node.as<Scan>();
    if (std::none_of(node.inputs.begin(), node.inputs.end(), holds_half) && scan == nullptr &&
        (map == nullptr || !mentions_half(map->expr))) {
      return {};
    }

    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(holds_half(input) ? twin_of(edit, input, node.origin) : input);
    }
    Op op = node.op;
    if (map != nullptr) op = Map{widened(map->expr)};
    if (scan != nullptr) op = without_half_ports(*scan, node.origin);
    ValueId wide = edit.add(std::move(op), inputs, node.origin);
    Replacement outputs;
    for (const ValueId output : node.outputs) {
      const DType type = edit.source().type(output).element;
      outputs.push_back(is_half(type) ? add_cast(edit, wide, type, node.origin) : wide);
      twins_[outputs.back()] = wide++;
    }
    return outputs;
  }

 private:
  ValueId twin_of(Rewriter& edit, ValueId value, const Origin& reader) {
    const auto [entry, is_new] = twins_.try_emplace(value);
    if (is_new) entry->second = add_cast(edit, value, DType::kF32, reader);
    return entry->second;
  }

  std::unordered_map<ValueId, ValueId> twins_;
};

}  // namespace

Rule widen_halves() { return HalfWidener(); }

}  // namespace cuboid::passes
