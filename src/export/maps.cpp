// Scalar expressions as nodes, and quantisation.
#include <algorithm>

#include "export/emitter.hpp"

namespace cuboid::exporter {
namespace {

using enum ScalarOp;

// Runtimes have few kernels for the other integers, so those are computed in these.
DType working_type(DType type) {
  if (!is_integer(type)) return type;
  return size_bytes(type) < 4 || type == DType::kI32 ? DType::kI32 : DType::kI64;
}

// The axis along which a constant varies: -1 for none, and empty for several.
std::optional<int> varying_axis(const Tensor& value) {
  if (value.count() == 1) return -1;
  const auto found = std::ranges::find(value.extents(), value.count());
  return found == value.extents().end() ? std::nullopt
                                        : std::optional<int>(found - value.extents().begin());
}

class MapEmitter {
 public:
  MapEmitter(Emitter& out, const Node& node, const Expr& expr)
      : out_(out), node_(node), code_(expr.code), names_(code_.size()), reads_(code_.size()) {
    for (const Instruction& step : code_) {
      for (int i = 0; i < arity(step.op); ++i) ++reads_[step.arguments[i]];
    }
    // That of the operand with the most axes that are not 1, since it is the dearest to transpose.
    layout_ = passes::identity(out.graph().shape(node.outputs[0]).size());
    int64_t fewest_units = INT64_MAX;
    for (const ValueId input : node.inputs) {
      const int64_t units = std::ranges::count(out.graph().shape(input), Dim(1));
      if (out.graph().constant(input) != nullptr || units >= fewest_units) continue;
      fewest_units = units;
      layout_ = out.held(input).layout;
    }
  }

  void run() {
    Name result = value(static_cast<int>(code_.size()) - 1);
    // An input that only lends its shape is not read.
    const Shape& shape = out_.graph().shape(node_.outputs[0]);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto spans_axis = [&](const Instruction& step) {
        return step.op == kOperand && out_.graph().shape(node_.inputs[step.integer])[axis] != 1;
      };
      if (std::ranges::any_of(code_, spans_axis) || (shape[axis] == 1 && reads_an_operand()))
        continue;
      result = filled(out_, passes::scattered(shape, layout_), result);
      break;
    }
    out_.set(node_.outputs[0], result, layout_);
  }

 private:
  bool reads_an_operand() const {
    return std::ranges::count(code_, kOperand, &Instruction::op) > 0;
  }

  const Tensor* tensor_of(int index) const {
    return code_[index].op == kOperand ? out_.graph().constant(node_.inputs[code_[index].integer])
                                       : nullptr;
  }
  std::optional<double> number_of(int index) const {
    if (code_[index].op == kConstant && is_float(code_[index].type)) return code_[index].real;
    return std::nullopt;
  }

  const Name& value(int index) {
    if (names_[index].empty()) names_[index] = written(code_[index]);
    return names_[index];
  }

  Name written(const Instruction& step) {
    if (step.op == kOperand) return out_.held(node_.inputs[step.integer], layout_).name;
    if (step.op == kConstant) {
      return is_float(step.type)
                 ? out_.scalar(step.real, step.type)
                 : out_.constant(Tensor::of_integers(step.type, {}, {&step.integer, 1}));
    }
    if (step.op == kCast) return out_.cast(value(step.arguments[0]), step.type);
    if (std::optional<Name> known = as_known_layer(step)) return *known;
    const DType type = code_[step.arguments[arity(step.op) - 1]].type;
    std::vector<Name> arguments;
    for (int i = 0; i < arity(step.op); ++i) {
      const DType own = code_[step.arguments[i]].type;
      const Name& name = value(step.arguments[i]);
      arguments.push_back(own == working_type(own) ? name : out_.cast(name, working_type(own)));
    }
    if (step.op == kShiftLeft || step.op == kShiftRight) return shifted(step);
    type_ = working_type(type);
    const Name result =
        type == DType::kBool ? logic(step.op, arguments) : arithmetic(step.op, arguments);
    return step.type == working_type(step.type) ? result : out_.cast(result, step.type);
  }

  // The layers that parsers know and fuse: a convolution's bias, Relu, LeakyRelu and PRelu.
  std::optional<Name> as_known_layer(const Instruction& step) {
    const auto [a, b, c] = step.arguments;
    if (!is_float(step.type)) return std::nullopt;
    if (step.op == kAdd && (takes_bias(a, b) || takes_bias(b, a)))
      return value(tensor_of(a) != nullptr ? b : a);
    if (step.op == kMax && (number_of(a) == 0 || number_of(b) == 0))
      return add("Relu", value(number_of(b) == 0 ? a : b));
    if (step.op != kSelect || (code_[a].op != kLess && code_[a].op != kLessEqual))
      return std::nullopt;
    const bool asks_if_negative = number_of(code_[a].arguments[1]) == 0;
    const int x = code_[a].arguments[asks_if_negative ? 0 : 1];
    const Instruction& negative = code_[asks_if_negative ? b : c];
    if (number_of(code_[a].arguments[asks_if_negative ? 1 : 0]) != 0 ||
        (asks_if_negative ? c : b) != x || negative.op != kMul ||
        (negative.arguments[0] != x && negative.arguments[1] != x)) {
      return std::nullopt;
    }
    const int slope = negative.arguments[negative.arguments[0] == x ? 1 : 0];
    if (number_of(slope))
      return out_.add("LeakyRelu", {value(x)}, {{"alpha", static_cast<float>(*number_of(slope))}});
    const Tensor* slopes = tensor_of(slope);
    const bool spans_all =
        std::ranges::count_if(node_.inputs, [&](ValueId input) {
          return out_.graph().constant(input) == nullptr &&
                 out_.graph().shape(input) != out_.graph().shape(node_.outputs[0]);
        }) == 0;
    if (slopes == nullptr || !spans_all || tensor_of(x) != nullptr) return std::nullopt;
    return add("PRelu", value(x), value(slope));
  }

  bool takes_bias(int x, int bias) {
    const Tensor* values = tensor_of(bias);
    if (code_[x].op != kOperand || reads_[x] != 1 || values == nullptr) return false;
    const ValueId input = node_.inputs[code_[x].integer];
    const Node& source = out_.graph().producer(input);
    const Shape& shape = out_.graph().shape(input);
    if ((source.as<Conv>() == nullptr && source.as<ConvTranspose>() == nullptr) ||
        out_.uses(input) != 1 || shape.back() != values->count() ||
        values->extents().back() != values->count()) {
      return false;
    }
    OnnxNode* written = out_.job().writer.producer(out_.held(input).name);
    if (written == nullptr || !written->op.starts_with("Conv")) return false;
    written->inputs.push_back(out_.constant(values->reshaped({values->count()})));
    return true;
  }

  template <typename... Names>
  Name add(const char* op, const Names&... inputs) {
    return out_.add(op, {inputs...});
  }
  Name number(double x) { return out_.scalar(x, type_); }

  Name equal(const Name& a, const Name& b) { return add("Equal", a, b); }

  Name logic(ScalarOp op, const std::vector<Name>& x) {
    const auto differ = [&] {
      return out_.knows("Xor")
                 ? add("Xor", x[0], x[1])
                 : add("And", add("Or", x[0], x[1]), add("Not", add("And", x[0], x[1])));
    };
    if (op == kNot) return add("Not", x[0]);
    if (op == kAnd || op == kMin || op == kMul) return add("And", x[0], x[1]);
    if (op == kOr || op == kMax) return add("Or", x[0], x[1]);
    if (op == kXor) return differ();
    if (op == kEqual) return add("Not", differ());
    if (op == kLess || op == kLessEqual)
      return add(op == kLess ? "And" : "Or", add("Not", x[0]), x[1]);
    if (op == kSelect) return add("Or", add("And", x[0], x[1]), add("And", add("Not", x[0]), x[2]));
    fail(ErrorKind::kUnsupported, "ONNX has no {} of booleans", name_of(op));
  }

  Name rounded(const Name& x) {
    if (out_.knows("Round")) return add("Round", x);
    const Name up = add("Floor", add("Add", x, number(0.5)));
    const Name even = add("Mul", add("Floor", add("Mul", up, number(0.5))), number(2));
    return add("Where", equal(add("Sub", up, x), number(0.5)), even, up);
  }

  Name sign(const Name& x) {
    if (out_.knows("Sign")) return add("Sign", x);
    return add("Sub", out_.cast(add("Greater", x, number(0)), type_),
               out_.cast(add("Less", x, number(0)), type_));
  }

  Name remainder(ScalarOp op, const Name& a, const Name& b) {
    Name rest;
    if (out_.knows("Mod") && is_float(type_)) {
      rest = out_.add("Mod", {a, b}, {{"fmod", int64_t{1}}});
    } else {
      Name quotient = add("Div", a, b);
      if (is_float(type_))
        quotient = add("Mul", sign(quotient), add("Floor", add("Abs", quotient)));
      rest = add("Sub", a, add("Mul", quotient, b));
    }
    if (op == kRemainder) return rest;
    return add("Where", add("Less", add("Mul", sign(rest), b), number(0)), add("Add", rest, b),
               rest);
  }

  Name shifted(const Instruction& step) {
    if (is_signed_integer(step.type))
      fail(ErrorKind::kUnsupported, "this opset shifts only unsigned integers");
    const DType wide = size_bytes(step.type) == 8 ? DType::kU64 : DType::kU32;
    const std::vector<Name> arguments = {out_.cast(value(step.arguments[0]), wide),
                                         out_.cast(value(step.arguments[1]), wide)};
    return out_.cast(
        out_.add("BitShift", arguments, {{"direction", step.op == kShiftLeft ? "LEFT" : "RIGHT"}}),
        step.type);
  }

  // Near 0, adding 1 would lose the digits, so a series takes over.
  Name log1p(const Name& x) {
    Name plain = add("Log", add("Add", x, number(1)));
    if (!out_.knows("Where")) return plain;
    Name series = number(-0.25);
    for (const double coefficient : {1.0 / 3, -0.5, 1.0})
      series = add("Add", add("Mul", series, x), number(coefficient));
    return add("Where", add("Less", add("Abs", x), number(0.01)), add("Mul", series, x), plain);
  }

  Name bitwise(ScalarOp op, const std::vector<Name>& x) {
    if (op == kNot) return add("Sub", number(-1), x[0]);
    if (out_.opset() < 18) fail(ErrorKind::kUnsupported, "bitwise operators need opset 18");
    return add(op == kAnd ? "BitwiseAnd" : (op == kOr ? "BitwiseOr" : "BitwiseXor"), x[0], x[1]);
  }

  // clang-format off
  Name arithmetic(ScalarOp op, const std::vector<Name>& x) {
    switch (op) {
      case kSign: return sign(x[0]);
      case kRound: return rounded(x[0]);
      case kExpm1: return add("Mul", add("Tanh", add("Mul", x[0], number(0.5))), add("Add", add("Exp", x[0]), number(1)));
      case kLog1p: return log1p(x[0]);
      case kPow:
        if (is_float(type_) || out_.opset() >= 12) break;
        fail(ErrorKind::kUnsupported, "powers of integers need opset 12");
      case kIsNan: return add("Not", equal(x[0], x[0]));
      case kMod: case kRemainder: return remainder(op, x[0], x[1]);
      case kMin: case kMax: return out_.extreme(op == kMax, x[0], x[1], type_);
      case kLessEqual:
        if (out_.opset() >= 12) return add("LessOrEqual", x[0], x[1]);
        return add("Or", add("Less", x[0], x[1]), equal(x[0], x[1]));
      case kSelect: return out_.add("Where", x);
      case kNot: case kAnd: case kOr: case kXor: return bitwise(op, x);
      default: break;
    }
    // clang-format on
    std::string name(name_of(op));  // the rest are ONNX's, in lower case
    name[0] = static_cast<char>(std::toupper(name[0]));
    return out_.add(name.c_str(), x);
  }

  Emitter& out_;
  const Node& node_;
  const std::vector<Instruction>& code_;
  std::vector<Name> names_;
  std::vector<int> reads_;
  Layout layout_;
  DType type_ = DType::kF32;  // of the arguments of the step that is being written
};

void emit_quantisation(Emitter& out, const Node& node, const char* op) {
  const Tensor& scale = *out.graph().constant(node.inputs[1]);
  const Tensor& zero = *out.graph().constant(node.inputs[2]);
  const int axis = *varying_axis(scale);
  const Extents extents = axis < 0 ? Extents{} : Extents{scale.count()};
  Tensor zeros(zero.type(), extents);
  for (int64_t i = 0; i < zeros.count(); ++i) zeros.set_integer(i, zero.integer(i % zero.count()));
  const Held x = out.held(node.inputs[0]);
  const Attributes attributes =
      axis < 0 ? Attributes{} : Attributes{{"axis", int64_t{x.layout[axis]}}};
  out.set(
      node.outputs[0],
      out.add(op, {x.name, out.constant(scale.reshaped(extents)), out.constant(zeros)}, attributes),
      x.layout);
}

}  // namespace

void emit(Emitter& out, const Node& node, const Map& op) { MapEmitter(out, node, op.expr).run(); }

bool has_onnx_form(const Graph& graph, const Node& quantisation, Target target) {
  const Tensor* scale = graph.constant(quantisation.inputs[1]);
  const Tensor* zero = graph.constant(quantisation.inputs[2]);
  if (target < Target::kTrt82 || scale == nullptr || zero == nullptr ||
      scale->type() != DType::kF32 || !varying_axis(*scale) ||
      (zero->count() != 1 && zero->extents() != scale->extents())) {
    return false;
  }
  const auto* quantize = quantisation.as<Quantize>();
  const DType levels =
      quantize != nullptr ? quantize->type : graph.type(quantisation.inputs[0]).element;
  if (zero->type() != levels) return false;
  if (quantize != nullptr && (quantize->highest - quantize->lowest != UINT8_MAX ||
                              graph.type(quantisation.inputs[0]).element != DType::kF32)) {
    return false;
  }
  const bool is_symmetric =
      std::ranges::count(zero->bytes().chars(), '\0') == std::ssize(zero->bytes());
  if (target != Target::kStandard) return levels == DType::kI8 && is_symmetric;
  return size_bytes(levels) == 1 || (levels == DType::kI32 && is_symmetric);
}

void emit(Emitter& out, const Node& node, const Quantize& /*op*/) {
  emit_quantisation(out, node, "QuantizeLinear");
}
void emit(Emitter& out, const Node& node, const Dequantize& /*op*/) {
  emit_quantisation(out, node, "DequantizeLinear");
}

}  // namespace cuboid::exporter
