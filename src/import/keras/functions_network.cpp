#include <array>

#include "import/common/activations.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"
#include "import/keras/windows.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr std::string_view kOne = "x|features";

bool is_of_keras(const Call& call) { return call.layer().family == Layer::Family::kOperation; }

// For those whose name, in any spelling, is that of an activation.
void import_activation(Call& call) {
  const std::string& op = call.layer().op;
  call.add_output(activate_by_name(snake_case(op.substr(op.rfind('.') + 1)), call.float_input()));
}

void import_leaky_relu(Call& call) {
  const double slope = call.real("alpha", 0.2);
  call.add_output(
      map(call.float_input(), [&](Scalar x) { return leaky_relu(x, x.number(slope)); }));
}

template <Scalar (*kFormula)(Scalar, double)>
void import_with_alpha(Call& call) {
  const double alpha = call.real("alpha", 1);
  call.add_output(map(call.float_input(), [&](Scalar x) { return kFormula(x, alpha); }));
}

void import_gelu(Call& call) {
  call.add_output(
      map(call.float_input(), call.flag("approximate", is_of_keras(call)) ? gelu_by_tanh : gelu));
}

void import_threshold(Call& call) {
  const double threshold = call.real("threshold");
  const double fallback = call.real("default_value");
  call.add_output(map(call.float_input(),
                      [&](Scalar x) { return (x > threshold).select(x, x.number(fallback)); }));
}

// With no axis, Keras takes all of them, and TensorFlow the last.
template <bool kLogarithm>
void import_softmax(Call& call) {
  const Value x = call.float_input();
  const bool is_last = !call.has("axis") && !is_of_keras(call);
  const auto axes =
      is_last ? std::vector{checked_axis(-1, x.rank())} : axes_of(call, "axis", x.rank());
  call.add_output(softmax_over(x, axes, kLogarithm));
}

void import_dropout(Call& call) {
  call.ignore_all();
  if (call.real("rate", 1) != 0) {
    refuse("tf.nn.dropout is random in every run, and an engine draws no random numbers",
           "use a Dropout layer in its place, which does nothing at inference");
  }
  call.add_output(call.input());
}

template <Value (*kConvolve)(Call&, Value, Value)>
void import_convolution(Call& call) {
  call.ignore("use_cudnn_on_gpu");
  const Value x = call.float_input();
  const Value kernel = cast(call.value("kernel", x.type()), x.type());
  call.add_output(in_channels_last(call, x, kernel.rank() - 2,
                                   [&](Value v) { return kConvolve(call, v, kernel); }));
}

template <Value (*kPool)(Call&, Value, Pool::Kind), Pool::Kind kKind>
void import_pooling(Call& call) {
  const Value x = call.float_input();
  call.add_output(
      in_channels_last(call, x, x.rank() - 2, [&](Value v) { return kPool(call, v, kKind); }));
}

void import_resize(Call& call) {
  call.ignore("fill_mode");  // "constant" is the only one
  const Shape size = call.dims_of(call["size"]);
  if (size.size() != 2) fail("its size must be a height and a width");
  Resizing resizing{size[0], size[1], call.word("method", "bilinear"), call.flag("antialias"),
                    call.flag("crop_to_aspect_ratio")};
  const double fill = call.real("fill_value", 0);
  if (call.flag("pad_to_aspect_ratio")) resizing.pads_with = fill;
  call.add_output(
      in_channels_last(call, call.input(), 2, [&](Value x) { return resize_image(x, resizing); }));
}

template <bool kToSpace>
void import_block_shuffle(Call& call) {
  const int64_t side = call.integer("block_size");
  if (side < 1) refuse_setting("block_size", call["block_size"]);
  call.add_output(in_channels_last(call, call.input(), 2, [&](Value x) {
    const Shape s = x.shape();
    const Dim area = Dim(side) * side;
    const Shape blocks =
        kToSpace ? Shape{s[0], s[1], s[2], side, side, floor_div(s[3], area)}
                 : Shape{s[0], floor_div(s[1], side), side, floor_div(s[2], side), side, s[3]};
    const Shape result = kToSpace ? Shape{s[0], s[1] * side, s[2] * side, blocks[5]}
                                  : Shape{s[0], blocks[1], blocks[3], s[3] * area};
    return reshape(transpose(reshape(x, blocks), {0, 1, 3, 2, 4, 5}), result);
  }));
}

std::optional<Value> optional_operand(Call& call, std::string_view name, Value x) {
  if (!call.has(name)) return std::nullopt;
  return cast(call.value(name, x.type()), x.type());
}

void import_rms_norm(Call& call) {
  const Value x = call.float_input();
  const Value y =
      root_mean_square_norm(x, axes_of(call, "axis", x.rank()), call.real("epsilon", 1e-7));
  call.add_output(affine(y, optional_operand(call, "scale", x), {}));
}

void import_layer_norm(Call& call) {
  const Value x = call.float_input();
  const Norm norm{.axes = axes_of(call, "axis", x.rank()), .epsilon = call.real("epsilon", 1e-7)};
  Shape shape(x.rank(), 1);
  for (const int axis : norm.axes) shape[axis] = x.extent(axis);
  const auto parameter = [&](std::string_view name) {
    const std::optional<Value> given = optional_operand(call, name, x);
    return given && given->rank() == std::ssize(norm.axes) ? reshape(*given, shape) : given;
  };
  call.add_output(affine(call.builder().add(norm, {x}), parameter("gamma"), parameter("beta")));
}

void import_batch_norm(Call& call) {
  const Value x = call.float_input();
  const auto parameter = [&](std::string_view name, double fallback) {
    const std::optional<Value> given = optional_operand(call, name, x);
    if (!given) return call.builder().scalar(fallback, x.type());
    return is_of_keras(call)
               ? along_axis(*given, checked_axis(call.integer("axis"), x.rank()), x.rank())
               : *given;
  };
  const BatchStatistics statistics{parameter("mean", 0), parameter("variance", 1),
                                   call.real("epsilon", 1e-3)};
  call.add_output(batch_normalise(x, statistics, parameter("scale", 1), parameter("offset", 0)));
}

constexpr std::string_view kConvolution =
    "x|inputs|input kernel|filters|filter strides|stride dilation_rate|dilations";
constexpr std::string_view kPooling = "x|inputs|input|value pool_size|ksize";
constexpr std::string_view kSoftmax = "x|logits axis|dim";

constexpr auto kFunctions = std::to_array<FunctionEntry>({
    {"relu relu6 selu sigmoid log_sigmoid softplus softsign",
     "Relu Relu6 Selu Sigmoid LogSigmoid Softplus Softsign HardSigmoid HardSilu HardTanh "
     "SparsePlus SparseSigmoid TanhShrink",
     "Relu Relu6 Selu Sigmoid Softplus Softsign", kOne, import_activation},
    {"", "ReLU", "", kOne,
     [](Call& call) { call.add_output(general_relu(call, call.float_input())); }},
    {"leaky_relu", "LeakyRelu", "LeakyRelu", "x|features alpha|negative_slope", import_leaky_relu},
    {"elu", "Elu", "Elu", kOne, import_with_alpha<elu>},
    {"", "Celu", "", kOne, import_with_alpha<celu>},
    {"silu swish", "Silu", "", "x|features alpha|beta", import_with_alpha<swish>},
    {"gelu", "Gelu", "", "x|features approximate", import_gelu},
    {"", "Threshold", "", kOne, import_threshold},
    {"", "Glu", "", kOne,
     [](Call& call) {
       call.add_output(gated_linear(call.float_input(), call.integer("axis", -1)));
     }},
    {"", "SoftShrink", "", kOne,
     [](Call& call) {
       call.add_output(soft_shrink(call.float_input(), call.real("threshold", 0.5)));
     }},
    {"", "HardShrink", "", kOne,
     [](Call& call) {
       call.add_output(hard_shrink(call.float_input(), call.real("threshold", 0.5)));
     }},
    {"", "Squareplus", "", kOne,
     [](Call& call) { call.add_output(square_plus(call.float_input(), call.real("b", 4))); }},
    {"softmax", "Softmax", "Softmax", kSoftmax, import_softmax<false>},
    {"log_softmax", "LogSoftmax", "LogSoftmax", kSoftmax, import_softmax<true>},
    {"dropout", "", "", "x rate", import_dropout},
    {"conv1d conv2d conv3d convolution", "Conv", "", kConvolution, import_convolution<convolution>},
    {"depthwise_conv2d", "DepthwiseConv", "", kConvolution,
     import_convolution<depthwise_convolution>},
    {"", "ConvTranspose", "", kConvolution, import_convolution<transposed_convolution>},
    {"max_pool max_pool1d max_pool2d max_pool3d", "MaxPool", "", kPooling,
     import_pooling<pooling, Pool::Kind::kMax>},
    {"avg_pool avg_pool1d avg_pool2d avg_pool3d", "AveragePool", "", kPooling,
     import_pooling<pooling, Pool::Kind::kMean>},
    {"", "AdaptiveMaxPool", "", kPooling, import_pooling<adaptive_pooling, Pool::Kind::kMax>},
    {"", "AdaptiveAveragePool", "", kPooling, import_pooling<adaptive_pooling, Pool::Kind::kMean>},
    {"image.resize", "Resize", "", "x|images size method|interpolation", import_resize},
    {"depth_to_space", "DepthToSpace", "DepthToSpace", "x|input block_size",
     import_block_shuffle<true>},
    {"space_to_depth", "SpaceToDepth", "SpaceToDepth", "x|input block_size",
     import_block_shuffle<false>},
    {"", "RMSNorm", "", "x scale", import_rms_norm},
    {"", "LayerNorm", "", "x gamma beta", import_layer_norm},
    {"batch_normalization", "BatchNorm", "",
     "x mean variance offset scale epsilon|variance_epsilon", import_batch_norm},
});

}  // namespace

FunctionList network_functions() { return kFunctions; }

}  // namespace cuboid::importer::keras
