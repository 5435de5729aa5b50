// Elementwise work: less of it per element, and fewer trips through memory.
#include <algorithm>
#include <map>

#include "ir/op_traits.hpp"
#include "ir/quantised.hpp"
#include "passes/requantising.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// Each operand costs a kernel registers and a parameter; long expressions cost compile time.
constexpr size_t kMostOperands = 8;
constexpr size_t kMostInstructions = 64;

// Collects an expression whose operands are values, each of them once.
struct MapBuilder {
  Expr expr;
  std::vector<ValueId> inputs;

  int position_of(ValueId value) {
    const auto found = std::find(inputs.begin(), inputs.end(), value);
    const int position = static_cast<int>(found - inputs.begin());
    if (found == inputs.end()) inputs.push_back(value);
    return position;
  }

  int read(const Rewriter& edit, ValueId value) {
    const Tensor* tensor = edit.constant(value);
    if (tensor == nullptr || tensor->count() != 1) {
      return expr.operand(position_of(value), edit.element(value));
    }
    return is_float(tensor->type()) ? expr.real(tensor->real(0), tensor->type())
                                    : expr.integer(tensor->integer(0), tensor->type());
  }

  int splice(const Rewriter& edit, const Expr& other, const std::vector<ValueId>& values) {
    std::vector<int> operands;
    for (const ValueId value : values) operands.push_back(read(edit, value));
    return expr.splice(other, operands);
  }

  // Ends the expression at `result`, and forgets the inputs that it does not read.
  void finish(int result) {
    expr = expr.simplified(result);
    const std::vector<ValueId> all = std::move(inputs);
    inputs.clear();
    for (Instruction& step : expr.code) {
      if (step.op == ScalarOp::kOperand) step.integer = position_of(all[step.integer]);
    }
  }
};

// Whether broadcasting `values` gives `shape` without the help of another operand.
bool spans(const Rewriter& edit, const std::vector<ValueId>& values, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto reaches = [&](ValueId value) { return edit.shape(value)[axis] == shape[axis]; };
    if (std::none_of(values.begin(), values.end(), reaches)) return false;
  }
  return !values.empty();
}

// The value of an instruction that reads only constants, unless it is larger than all of them.
std::optional<ValueId> precomputed(Rewriter& edit, MapBuilder part, int instruction, size_t rank) {
  part.finish(instruction);
  if (part.inputs.empty()) {
    part.inputs.push_back(edit.add_constant(Tensor(DType::kF32, Extents(rank, 1))));
  }
  const auto covers_the_rest = [&](ValueId large) {
    for (const ValueId value : part.inputs) {
      for (size_t axis = 0; axis < rank; ++axis) {
        if (edit.shape(large)[axis] == 1 && edit.shape(value)[axis] != 1) return false;
      }
    }
    return true;
  };
  if (std::none_of(part.inputs.begin(), part.inputs.end(), covers_the_rest)) return std::nullopt;
  return edit.add_constant(edit.evaluate(Map{part.expr}, part.inputs)[0]);
}

// Replaces the largest parts that read only constants, such as a batch norm's square root.
bool precompute_constant_parts(Rewriter& edit, MapBuilder& map, size_t rank) {
  std::vector<bool> is_constant;
  std::vector<int> parts;
  for (const Instruction& step : map.expr.code) {
    const auto arguments = std::span(step.arguments).first(arity(step.op));
    is_constant.push_back(step.op == ScalarOp::kOperand
                              ? edit.constant(map.inputs[step.integer]) != nullptr
                              : std::all_of(arguments.begin(), arguments.end(),
                                            [&](int argument) { return is_constant[argument]; }));
    for (const int argument : arguments) {
      if (!is_constant.back() && is_constant[argument]) parts.push_back(argument);
    }
  }

  bool changed = false;
  for (const int part : parts) {
    if (arity(map.expr.code[part].op) == 0) continue;
    const std::optional<ValueId> value = precomputed(edit, map, part, rank);
    if (!value) continue;
    const int read = map.read(edit, *value);
    map.expr.code[part] = map.expr.code[read];
    changed = true;
  }
  return changed;
}

bool multiply_squares(Expr& expr) {
  bool changed = false;
  for (Instruction& step : expr.code) {
    if (step.op != ScalarOp::kPow) continue;
    const Instruction& exponent = expr.code[step.arguments[1]];
    if (exponent.op != ScalarOp::kConstant || !is_float(step.type) || exponent.real != 2) continue;
    step.op = ScalarOp::kMul;
    step.arguments[1] = step.arguments[0];
    changed = true;
  }
  return changed;
}

// Whether a reader of shape `to` reads some elements of `from` more than once.
bool is_stretched(const Shape& from, const Shape& to) {
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1 && to[axis] != 1) return true;
  }
  return false;
}

// Whether a small Map is better repeated for every element of a large one than run on its own.
bool is_worth_repeating(const Graph& graph, const Node& map) {
  constexpr int kMostSteps = 2;
  int steps = 0;
  for (const Instruction& step : map.as<Map>()->expr.code) {
    if (arity(step.op) == 0) continue;
    const bool is_cheap = step.op == ScalarOp::kCast || step.op == ScalarOp::kNeg ||
                          step.op == ScalarOp::kNot || step.op == ScalarOp::kAdd ||
                          step.op == ScalarOp::kSub || step.op == ScalarOp::kMul;
    if (!is_cheap || ++steps > kMostSteps) return false;
  }
  // As an epilogue it costs nothing at all.
  return map.inputs.size() == 1 && !can_take_epilogue(graph, map.inputs[0]);
}

// Whether a Map of these inputs alone reads the result of a convolution.
bool ends_layer(const Rewriter& edit, const std::vector<ValueId>& inputs, bool only_of_integers) {
  return std::ranges::any_of(inputs, [&](ValueId value) {
    const Node& layer = edit.graph().producer(value);
    return layer.as<Conv>() != nullptr && edit.uses(value) == 1 &&
           (!only_of_integers ||
            centred_levels(edit.graph(), edit.graph().producer(layer.inputs[0])));
  });
}

// `reader` with the Map that makes `value` written out in it.
MapBuilder with_producer(const Rewriter& edit, const MapBuilder& reader, ValueId value) {
  const Node& producer = edit.graph().producer(value);
  MapBuilder fused;
  const int inner = fused.splice(edit, producer.as<Map>()->expr, producer.inputs);
  std::vector<int> operands;
  for (const ValueId input : reader.inputs) {
    operands.push_back(input == value ? inner : fused.read(edit, input));
  }
  fused.finish(fused.expr.splice(reader.expr, operands));
  return fused;
}

// The layer takes the Map's place in the order, where all the other operands are ready.
Replacement fuse_epilogue(Rewriter& edit, const Node& node, bool requantises, bool does_any_op) {
  const auto* op = node.as<Map>();
  const TensorType& result = edit.result_type(node);
  bool has_levels = false;
  const auto suits = [&](DType type) {
    const bool is_level = requantises && is_integer(type) && size_bytes(type) == 1;
    has_levels |= is_level;
    return is_level || type == DType::kF32;
  };
  if (op == nullptr || !suits(result.element) || node.inputs.size() > kMostOperands) return {};
  std::optional<ValueId> latest;
  for (const ValueId input : node.inputs) {
    if (!suits(edit.element(input))) return {};
    if (can_take_epilogue(edit.graph(), input) && edit.can_absorb(input, node.origin) &&
        !is_stretched(edit.shape(input), result.shape)) {
      latest = std::max(latest.value_or(input), input);
    }
  }
  if (!latest) return {};
  if (has_levels && !does_any_op && !convolved_levels(edit.graph(), edit.graph().producer(*latest)))
    return {};

  MapBuilder epilogue{.inputs = {*latest}};
  const int last = epilogue.splice(edit, op->expr, node.inputs);
  const Node layer = edit.graph().producer(*latest);
  return {edit.add(
      layer.op, layer.inputs, merged(layer.origin, node.origin),
      {epilogue.expr.simplified(last), {epilogue.inputs.begin() + 1, epilogue.inputs.end()}})};
}

}  // namespace

Replacement simplify_maps(Rewriter& edit, const Node& node) {
  const auto* op = node.as<Map>();
  // The work below grows with the square of a Map's size, which only a file can make large.
  if (op == nullptr || op->expr.code.size() + node.inputs.size() > 4 * kMostInstructions) return {};
  const Shape& shape = edit.result_type(node).shape;
  MapBuilder map;
  map.finish(map.splice(edit, op->expr, node.inputs));
  const int result = static_cast<int>(map.expr.code.size()) - 1;
  bool changed = precompute_constant_parts(edit, map, shape.size());
  changed |= multiply_squares(map.expr);
  map.finish(result);

  // An operand that is not read may still give the result its shape.
  for (const ValueId input : node.inputs) {
    if (!spans(edit, map.inputs, shape)) map.position_of(input);
  }
  const bool copies = map.expr.code.back().op == ScalarOp::kOperand && map.inputs.size() == 1;
  if (copies) return map.inputs;
  changed |=
      map.inputs.size() != node.inputs.size() || map.expr.code.size() != op->expr.code.size();
  if (!changed) return {};
  return {edit.add(Map{map.expr}, map.inputs, node.origin)};
}

// A Map joins its reader once all its reads are inside that reader, which also closes diamonds.
Replacement fuse_maps(Rewriter& edit, const Node& node) {
  const auto* op = node.as<Map>();
  if (op == nullptr || node.inputs.size() > kMostOperands) return {};
  if (centred_levels(edit.graph(), node)) return {};  // its convolution reads the levels
  const Shape& shape = edit.result_type(node).shape;
  MapBuilder map{op->expr, node.inputs};
  Origin origin = node.origin;
  std::map<ValueId, int> reads_inside;
  for (const ValueId input : node.inputs) ++reads_inside[input];

  const auto absorb = [&](ValueId value) {
    const Node& producer = edit.graph().producer(value);
    if (producer.as<Map>() == nullptr || !producer.epilogue.expr.empty()) return false;
    // Maps compute in float32, so one that leads to a 16-bit result loses nothing by joining it.
    const bool only_narrows = !producer.origin.precision && origin.precision &&
                              is_half(arithmetic_of(*origin.precision).operands);
    if (producer.origin.precision != origin.precision && !only_narrows) return false;
    // A Map is the epilogue of one layer, and the other's integer sums would be stored in 32 bits.
    if (ends_layer(edit, producer.inputs, true) && ends_layer(edit, map.inputs, false))
      return false;
    if (ends_layer(edit, producer.inputs, false) && ends_layer(edit, map.inputs, true))
      return false;
    if (reads_inside[value] != edit.uses(value) || producer.inputs.size() > kMostOperands)
      return false;
    if (is_stretched(edit.shape(value), shape) && !is_worth_repeating(edit.graph(), producer)) {
      return false;
    }
    MapBuilder fused = with_producer(edit, map, value);
    if (fused.inputs.size() > kMostOperands || fused.expr.code.size() > kMostInstructions)
      return false;
    if (!spans(edit, fused.inputs, shape)) return false;
    map = std::move(fused);
    origin = merged(producer.origin, origin);
    for (const ValueId input : producer.inputs) ++reads_inside[input];
    return true;
  };

  bool changed = false;
  for (size_t i = 0; i < map.inputs.size();) {
    const bool absorbed = absorb(map.inputs[i]);
    i = absorbed ? 0 : i + 1;
    changed |= absorbed;
  }
  if (!changed) return {};
  return {edit.add(Map{map.expr}, map.inputs, origin)};
}

bool can_take_epilogue(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  return has_role(node, kTakesEpilogue) && node.epilogue.expr.empty() &&
         graph.type(value).element == DType::kF32;
}

Rule fuse_epilogues(bool requantises) {
  return [=](Rewriter& edit, const Node& node) {
    return fuse_epilogue(edit, node, requantises, false);
  };
}

Replacement fuse_epilogues_of_levels(Rewriter& edit, const Node& node) {
  return fuse_epilogue(edit, node, true, true);
}

}  // namespace cuboid::passes
