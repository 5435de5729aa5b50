#include "export/tensorrt_rules.hpp"

#include <algorithm>

#include "import/onnx/node_view.hpp"

namespace cuboid::exporter {
namespace {

using enum Target;
using importer::onnx::AttributeProto;
using importer::onnx::NodeView;

class NodeRules {
 public:
  NodeRules(Target target, const NodeView& view) : target_(target), view_(view) {}

  std::vector<std::string> run() {
    const std::string_view op = view_.node.op_type;
    if (!view_.node.domain.empty() || !knows_op(target_, op)) {
      return {text("it has no {}, and looks in vain for a plugin of that name", op)};
    }
    if (op == "Pad") pad();
    if (op == "MaxPool" || op == "AveragePool" || op == "LpPool") pool(op == "AveragePool");
    if (op == "Conv" || op == "ConvTranspose") convolution();
    if (op == "ConvTranspose") transposed_convolution();
    if (op == "Resize") resize();
    if (op == "InstanceNormalization") instance_norm();
    if (op == "GridSample") grid_sample();
    if (op == "QuantizeLinear" || op == "DequantizeLinear") quantisation();
    if (op.starts_with("Reduce") || op == "Squeeze" || op == "Unsqueeze" || op == "Split")
      axes_input();
    refuse_if(target_ == kTrt51 && (op == "Slice" || op == "Clip" || op == "TopK") && has_input(1),
              "it reads these values only as attributes, as up to opset 9");
    refuse_if(op == "ScatterND" && word("reduction", "none") != "none",
              "it scatters with no reduction");
    if (op != "Slice") wide_integers();  // clamping the end of a slice does no harm
    return reasons_;
  }

 private:
  void refuse_if(bool condition, std::string reason) {
    if (condition) reasons_.push_back(std::move(reason));
  }

  const AttributeProto* attribute(std::string_view name) const {
    const auto found =
        std::ranges::find(view_.attributes, name, &importer::onnx::NamedAttribute::name);
    return found == view_.attributes.end() ? nullptr : found->value;
  }
  Extents integers(std::string_view name) const {
    return attribute(name) ? attribute(name)->integers : Extents{};
  }
  std::string_view word(std::string_view name, std::string_view usual) const {
    return attribute(name) ? attribute(name)->string.value_or(usual) : usual;
  }
  bool is_set(std::string_view name) const {
    return attribute(name) && attribute(name)->integer.value_or(0) != 0;
  }
  bool is_dilated() const {
    return std::ranges::any_of(integers("dilations"), [](int64_t step) { return step != 1; });
  }

  bool has_input(size_t i) const {
    return i < view_.node.inputs.size() && !view_.node.inputs[i].empty();
  }
  bool is_computed(size_t i) const { return has_input(i) && !view_.is_stored[i]; }
  std::optional<Shape> shape(size_t i) const {
    if (!has_input(i) || view_.inputs[i].values.size() != 1) return std::nullopt;
    return view_.inputs[i].values[0].shape();
  }
  std::optional<int64_t> rank(size_t i = 0) const {
    return shape(i) ? std::optional(std::ssize(*shape(i))) : std::nullopt;
  }
  std::vector<double> values(size_t i) const {
    const auto tensor = shape(i) ? view_.inputs[i].values[0].constant() : std::nullopt;
    std::vector<double> result;
    for (int64_t at = 0; tensor && at < tensor->count(); ++at) result.push_back(tensor->real(at));
    return result;
  }
  static bool has_nonzero(const std::vector<double>& numbers) {
    return std::ranges::any_of(numbers, [](double x) { return x != 0; });
  }

  void pad() {
    const std::string_view mode = word("mode", "constant");
    refuse_if(target_ == kTrt10 && is_computed(3), "the axes of a Pad must be an initializer");
    refuse_if(target_ < kTrt10 && mode == "wrap", "it has no wrap mode");
    if (target_ >= kTrt82) return;
    const AttributeProto* fill = attribute("value");
    refuse_if(mode != "constant" || has_nonzero(values(2)) || (fill && fill->real.value_or(0) != 0),
              "it pads only with zeros");
    refuse_if(target_ <= kTrt70 && has_input(1),
              "it reads the pads only as an attribute, as up to opset 10");
    refuse_if(target_ == kTrt72 && is_computed(1), "the pads must be an initializer");
    std::vector<double> pads = values(1);
    for (const int64_t amount : integers("pads")) pads.push_back(static_cast<double>(amount));
    const size_t axes = pads.size() / 2;
    bool pads_others = false;
    for (size_t i = 0; i + 2 < axes; ++i) pads_others |= pads[i] != 0 || pads[axes + i] != 0;
    if (target_ <= kTrt70 && rank().value_or(axes > 0 ? axes : 4) != 4) {
      reasons_.push_back(
          text("it pads only 4-D tensors, and this one is {}-D", rank().value_or(axes)));
    } else {
      refuse_if(pads_others,
                "it pads only the last two axes, so not depth or time, and not channels-last");
    }
  }

  void pool(bool averages) {
    const int64_t axes = std::ssize(integers("kernel_shape"));
    refuse_if(axes > (target_ == kTrt51 ? 2 : 3), text("it does not pool over {} axes", axes));
    refuse_if(rank() && rank() != axes + 2,
              "the input of a pool must have a batch axis and channels");
    refuse_if(is_dilated(), "it has no dilated pooling");
    refuse_if(view_.node.outputs.size() > 1 && !view_.node.outputs[1].empty(),
              "it does not give a pool's indices");
    const Extents pads = integers("pads");
    bool is_uneven = false;
    for (int64_t i = 0; std::ssize(pads) == 2 * axes && i < std::min<int64_t>(axes, 2); ++i) {
      is_uneven |= pads[axes + i] != pads[i] && pads[axes + i] != pads[i] + 1;
    }
    refuse_if(averages && target_ <= kTrt82 && is_uneven,
              "an average's end pad must equal its begin pad, or exceed it by 1");
  }

  void convolution() {
    const int64_t axes = rank(1).value_or(4) - 2;
    refuse_if(axes > (target_ == kTrt51 ? 2 : 3), text("it does not convolve over {} axes", axes));
    refuse_if(rank() && rank(1) && rank() != rank(1),
              "the input of a convolution must have a batch axis");
    refuse_if(target_ == kTrt51 && is_computed(1), "the weights must be an initializer");
  }

  void transposed_convolution() {
    refuse_if(target_ == kTrt70 && is_dilated(), "it has no dilated ConvTranspose");
    refuse_if((target_ == kTrt70 || target_ == kTrt72) && is_computed(1),
              "the weights must be an initializer");
    refuse_if(target_ <= kTrt82 && is_computed(2), "the bias must be an initializer");
    Extents pads = integers("pads");
    refuse_if(std::ranges::any_of(pads, [](int64_t pad) { return pad < 0; }),
              "its pads must not be negative");
    if (target_ > kTrt82 || rank(1) != 5) return;
    Extents extra = integers("output_padding");
    pads.resize(6);
    extra.resize(3);
    const Extents strides = integers("strides");
    bool is_uneven = false;
    for (size_t i = 0; i < 3; ++i) {
      const Dim taps = (*shape(1))[i + 2];
      if (word("auto_pad", "").starts_with("SAME") && taps.is_constant()) {
        is_uneven |= (taps.value() - (strides.size() == 3 ? strides[i] : 1)) % 2 > 0;
      }
      is_uneven |= pads[i] != std::max<int64_t>(pads[i + 3] - extra[i], 0);
    }
    refuse_if(is_uneven,
              "in 3-D, begin and end pads must match once output_padding is taken off the end");
    refuse_if(target_ < kTrt82 && extra[0] > pads[3], "it has no output_padding on the depth");
  }

  void resize() {
    const std::string_view mode = word("mode", "nearest");
    const std::string_view coordinates =
        word("coordinate_transformation_mode", view_.opset < 11 ? "asymmetric" : "half_pixel");
    const bool has_sizes = has_input(3);
    bool is_known = coordinates == "asymmetric";
    if (target_ >= kTrt82) {
      is_known = coordinates != "tf_crop_and_resize" && coordinates != "half_pixel_symmetric";
    } else if (target_ == kTrt72 && mode == "linear") {
      is_known |= coordinates == "half_pixel" || (coordinates == "align_corners" && has_sizes) ||
                  (coordinates == "pytorch_half_pixel" && !ends_in_size_one());
    } else if (target_ == kTrt72) {
      is_known |= coordinates == "align_corners" && has_sizes;
    }
    refuse_if(!is_known, text("it has no {} resize with {} coordinates{}", mode, coordinates,
                              has_sizes ? "" : " from scales"));
    refuse_if(target_ < kTrt82 && view_.opset >= 11 && mode == "nearest" &&
                  word("nearest_mode", "") != "floor",
              "its nearest resize rounds only by floor");
    refuse_if(target_ < kTrt86 && mode == "cubic", "it has no cubic resize");
    refuse_if(target_ < kTrt86 && !has_sizes && is_computed(view_.opset < 11 ? 1 : 2),
              "the scales must be an initializer");
    refuse_if(is_set("antialias"), "it has no anti-aliasing");
    refuse_if(word("keep_aspect_ratio_policy", "stretch") != "stretch", "it only stretches");
    refuse_if(mode != "nearest" && resizes_before_last(mode == "cubic" ? 2 : 3),
              "it interpolates only the last three axes, and the last two if cubic");
  }

  bool ends_in_size_one() const {
    const std::vector<double> sizes = values(3);
    return sizes.size() > 2 && std::count(sizes.begin() + 2, sizes.end(), 1) > 0;
  }

  bool resizes_before_last(int64_t axes) const {
    const std::vector<double> given = values(has_input(3) ? 3 : (view_.opset < 11 ? 1 : 2));
    for (int64_t i = 0; rank() == std::ssize(given) && i + axes < std::ssize(given); ++i) {
      if (has_input(3) ? (*shape(0))[i] != static_cast<int64_t>(given[i]) : given[i] != 1)
        return true;
    }
    return false;
  }

  void instance_norm() {
    refuse_if(target_ <= kTrt82 && (is_computed(1) || is_computed(2)),
              "the scale and bias must be initializers");
    const int64_t highest = target_ == kTrt72 || target_ == kTrt51 ? 4 : 5;
    refuse_if(rank() > highest, text("it normalises tensors of at most {} axes", highest));
    if (target_ != kTrt70) return;
    refuse_if(rank() == 5, "its plugin does not check for 5-D, and is not known to handle it");
    refuse_if(shape(0) && !is_static(*shape(0)), "its plugin needs static shapes");
    refuse_if((attribute("epsilon") ? attribute("epsilon")->real.value_or(0) : 1e-5F) < 1e-4F,
              "it silently raises epsilon to 1e-4");
  }

  void grid_sample() {
    refuse_if(rank() && rank() != 4, "it samples only 4-D tensors");
    refuse_if(view_.opset >= 20 && word("mode", "linear") != "nearest",
              "10.1 does not know opset 20's names for the modes, and silently samples by nearest");
  }

  void quantisation() {
    refuse_if(target_ < kTrt82 && (is_computed(1) || is_computed(2)),
              "the scale and zero point must be initializers");
    refuse_if(target_ >= kTrt82 && has_nonzero(values(2)), "the zero point must be 0");
  }

  void axes_input() {
    const bool reduces = view_.node.op_type.starts_with("Reduce");
    refuse_if(target_ < kTrt82 && has_input(1),
              "it reads the axes or sizes only as an attribute, as up to opset 12");
    refuse_if(target_ >= kTrt82 && reduces && is_computed(1), "the axes must be an initializer");
  }

  void wide_integers() {
    for (size_t i = 0; target_ < kTrt10 && i < view_.inputs.size(); ++i) {
      if (!shape(i) || view_.inputs[i].values[0].type() != DType::kI64) continue;
      refuse_if(std::ranges::any_of(values(i), [](double x) { return std::abs(x) > INT32_MAX; }),
                "it clamps INT64 values to INT32, and these do not fit");
    }
  }

  Target target_;
  const NodeView& view_;
  std::vector<std::string> reasons_;
};

}  // namespace

ImportOptions TensorRtRules::watching(ImportOptions options) {
  options.on_onnx_node = [this](const NodeView& view) {
    const std::vector<std::string> reasons = NodeRules(target_, view).run();
    if (reasons.empty()) return;
    ImportProblem problem{
        .node = view.name, .op = std::string(view.node.op_type), .reason = join(reasons, "; ")};
    for (const auto& input : view.inputs) problem.input_types.push_back(input.to_text());
    add(std::move(problem));
  };
  return options;
}

void TensorRtRules::check_ports(const Signature& signature) {
  for (const auto& [ports, role] :
       {std::pair(&signature.inputs, "input"), {&signature.outputs, "output"}}) {
    for (const Port& port : *ports) {
      const DType type = port.type.element;
      std::string reason;
      if (type == DType::kI64 && target_ < kTrt10)
        reason = "it has no INT64, so its engine silently has INT32 here";
      if (type == DType::kU8 && target_ < kTrt86) reason = "it has no UINT8";
      if (type == DType::kBF16 && target_ < kTrt10) reason = "it has no BF16";
      if (type == DType::kI16 || type == DType::kU16 || type == DType::kU32 ||
          type == DType::kU64 || (type == DType::kF64 && target_ < kTrt82)) {
        reason = text("it has no {}", name_of(type));
      }
      if (target_ == kTrt51 && !port.type.shape.empty() &&
          !is_static({port.type.shape.begin() + 1, port.type.shape.end()})) {
        reason = "it has no dynamic shapes; give --shape";
      }
      if (!reason.empty()) add({.node = port.name, .op = role, .reason = reason});
    }
  }
}

// The body of a loop is seen once for each step.
void TensorRtRules::add(ImportProblem problem) {
  if (known_.insert(problem.node + "\n" + problem.op).second)
    problems_.push_back(std::move(problem));
}

}  // namespace cuboid::exporter
