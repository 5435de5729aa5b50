#include <algorithm>
#include <initializer_list>

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "ir/plugin.hpp"

namespace cuboid {
namespace {

constexpr int64_t kMostElementsShown = 4;

std::string list_text(std::span<const int> values) {
  return to_text(Extents(values.begin(), values.end()));
}

// Collects every attribute that is not at its usual value.
class Attributes {
 public:
  explicit Attributes(std::span<const std::string> names) : names_(names) {}
  std::string joined() const { return join(parts_, " "); }

  // For an op with no wording of its own.
  template <typename T>
  void operator()(const T& op) {
    for_each_field(op, [&](const char* name, const auto& value) { field(name, value); });
  }

  void operator()(const Input& /*op*/) {}

  void operator()(const Constant& op) {
    const Tensor& value = op.value;
    for (int64_t i = 0; i < value.count() && value.count() <= kMostElementsShown; ++i) {
      add(is_float(value.type()) ? text("{:g}", value.real(i)) : std::to_string(value.integer(i)));
    }
  }
  void operator()(const DimValues& op) { add(to_text(op.values, names_)); }
  void operator()(const Iota& op) { add(op.length.to_text(names_)); }

  void operator()(const Conv& op) {
    window(op.window);
    if (op.groups != 1) add(text("groups={}", op.groups));
  }
  void operator()(const ConvTranspose& op) { (*this)(Conv{op.window, op.groups}); }

  void operator()(const Pool& op) {
    choice(op.kind, {"max", "mean", "sum"});
    window(op.window);
    flag(op.ceil_mode, "ceil_mode");
    flag(op.pads_are_zeros, "pads_are_zeros");
  }
  void operator()(const PoolIndices& op) {
    window(op.window);
    flag(op.ceil_mode, "ceil_mode");
  }

  void operator()(const Resize& op) {
    choice(op.interpolation, {"nearest", "linear", "cubic"});
    choice(op.coordinates,
           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
            "asymmetric", "tf_half_pixel_for_nearest", "tf_crop_and_resize"});
    if (op.interpolation == Interpolation::kNearest) {
      choice(op.rounding, {"half_down", "half_up", "floor", "ceil"});
    }
    for (const Resize::Axis& axis : op.axes) {
      add(text("axis{}={}", axis.axis, axis.extent.to_text(names_)));
      if (axis.scale != 0) add(text("scale={}", axis.scale));
      if (axis.roi_start != 0 || axis.roi_end != 1) {
        add(text("roi={}:{}", axis.roi_start, axis.roi_end));
      }
    }
    flag(op.antialias, "antialias");
    flag(op.exclude_outside, "exclude_outside");
    if (op.interpolation == Interpolation::kCubic) add(text("a={}", op.cubic_coefficient));
    if (op.extrapolation_value != 0) add(text("outside={}", op.extrapolation_value));
  }

  void operator()(const GridSample& op) {
    choice(op.interpolation, {"nearest", "linear", "cubic"});
    choice(op.border, {"zeros", "edge", "reflection"});
    flag(op.align_corners, "align_corners");
  }

  void operator()(const Map& op) { add(op.expr.to_text()); }

  void operator()(const Reduce& op) {
    choice(op.kind, {"sum", "mean", "max", "min", "product"});
    field("axes", op.axes);
  }
  void operator()(const ArgReduce& op) {
    add(text("{} axis={}", op.largest ? "max" : "min", op.axis));
    flag(op.last_of_ties, "last_of_ties");
  }

  void operator()(const Norm& op) {
    field("axes", op.axes);
    if (op.channel_axis) add(text("channel_axis={}", *op.channel_axis));
    if (op.group_size != 1) add(text("group_size={}", op.group_size));
    add(text("epsilon={:g}", op.epsilon));
  }
  void operator()(const NormCoefficients& op) { (*this)(op.norm); }

  void operator()(const Cumulate& op) {
    choice(op.kind, {"sum", "product"});
    add(text("axis={}", op.axis));
    flag(op.exclusive, "exclusive");
    flag(op.reverse, "reverse");
  }
  void operator()(const TopK& op) {
    add(text("{} axis={} k={}", op.largest ? "max" : "min", op.axis, op.k.to_text(names_)));
  }
  void operator()(const Quantize& op) {
    add(text("{} range={}:{}", name_of(op.type), op.lowest, op.highest));
  }

  void operator()(const Reshape& op) { add(to_text(op.shape, names_)); }
  void operator()(const Transpose& op) { add(list_text(op.permutation)); }
  void operator()(const Slice& op) {
    Shape starts;
    Shape counts;
    Shape steps;
    for (const Slice::Range& range : op.ranges) {
      starts.push_back(range.start);
      counts.push_back(range.count);
      steps.emplace_back(range.step);
    }
    list("start", starts, 0);
    add("count=" + to_text(counts, names_));
    list("step", steps, 1);
  }
  void operator()(const Pad& op) {
    choice(op.mode, {"constant", "reflect", "edge", "wrap", "symmetric"});
    list("before", op.before, 0);
    list("after", op.after, 0);
  }
  void operator()(const Expand& op) { add(to_text(op.shape, names_)); }
  void operator()(const Scatter& op) {
    choice(op.combine, {"replace", "add", "multiply", "max", "min"});
    add(text("axis={}", op.axis));
  }

  void operator()(const Suppress& op) { add("most=" + op.most.to_text(names_)); }

  void operator()(const Scan& op) {
    add(text("states={} sequence_axes={}", op.states, list_text(op.sequence_axes)));
    if (!op.output_axes.empty()) add("output_axes=" + list_text(op.output_axes));
    flag(op.reverse, "reverse");
  }

  void operator()(const Plugin& op) { add(to_text(*op.call)); }

 private:
  void add(std::string part) { parts_.push_back(std::move(part)); }

  void flag(bool set, std::string_view name) {
    if (set) parts_.emplace_back(name);
  }

  template <typename T>
  void field(std::string_view name, const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      flag(value, name);
    } else if constexpr (std::is_same_v<T, Expr>) {
      add(text("{}={}", name, value.to_text()));
    } else if constexpr (std::is_same_v<T, std::vector<int>>) {
      add(text("{}={}", name, list_text(value)));
    } else {
      add(text("{}={}", name, value));
    }
  }

  template <typename Enum>
  void choice(Enum value, std::initializer_list<std::string_view> names) {
    const auto index = static_cast<size_t>(value);
    parts_.emplace_back(index < names.size() ? names.begin()[index] : "?");
  }

  void list(std::string_view name, const Shape& values, int64_t usual) {
    if (std::count(values.begin(), values.end(), Dim(usual)) == std::ssize(values)) return;
    add(text("{}={}", name, to_text(values, names_)));
  }

  void window(const Window& window) {
    const auto each = [&](auto member) {
      Shape values;
      for (const WindowAxis& axis : window) values.emplace_back(axis.*member);
      return values;
    };
    add("size=" + to_text(each(&WindowAxis::size)));
    list("stride", each(&WindowAxis::stride), 1);
    list("dilation", each(&WindowAxis::dilation), 1);
    const Shape before = each(&WindowAxis::pad_before);
    const Shape after = each(&WindowAxis::pad_after);
    list(before == after ? "pad" : "pad_before", before, 0);
    if (before != after) list("pad_after", after, 0);
  }

  std::span<const std::string> names_;
  std::vector<std::string> parts_;
};

std::string values_text(std::span<const ValueId> values) {
  std::vector<std::string> parts;
  for (const ValueId value : values) parts.push_back(text("%{}", value));
  return join(parts, ", ");
}

std::string node_text(const Graph& graph, const Node& node) {
  const std::vector<std::string>& names = graph.signature().symbols;
  std::string line = text("{} = {}", values_text(node.outputs), to_text(node.op, names));
  if (!node.inputs.empty()) line += text("({})", values_text(node.inputs));
  if (!node.epilogue.expr.empty()) {
    line +=
        text(" then {{{}}}({})", node.epilogue.expr.to_text(), values_text(node.epilogue.operands));
  }
  const TensorType& type = graph.type(node.outputs[0]);
  line += text(" : {}{}", name_of(type.element), to_text(type.shape, names));
  if (node.origin.precision) line += text(" in {}", name_of(*node.origin.precision));
  if (!node.origin.names.empty()) line += "  # " + node.origin.to_text();
  return line;
}

std::string indented(std::string_view lines) {
  std::string result;
  for (const char letter : lines) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += letter;
  }
  return result;
}

}  // namespace

std::string to_text(const Op& op, std::span<const std::string> symbol_names) {
  Attributes attributes(symbol_names);
  std::visit(attributes, op);
  const std::string joined = attributes.joined();
  return joined.empty() ? std::string(name_of(op)) : text("{}{{{}}}", name_of(op), joined);
}

std::string to_text(const Graph& graph) {
  const Signature& signature = graph.signature();
  std::string result;
  for (const Node& node : graph.nodes()) {
    result += node_text(graph, node) + '\n';
    if (const auto* scan = node.as<Scan>()) result += indented(to_text(*scan->body));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    result += text("output {} = %{}\n", signature.outputs[i].name, graph.outputs()[i]);
  }
  if (graph.is_body()) return result;  // its requirements are the outer graph's too
  for (const Requirement& requirement : signature.requirements) {
    result += text("require {} {} {}\n", requirement.left.to_text(signature.symbols),
                   requirement.relation == Requirement::Relation::kEqual ? "==" : ">=",
                   requirement.right.to_text(signature.symbols));
  }
  return result;
}

}  // namespace cuboid
