#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/convolution.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

enum class AutoPad : uint8_t { kExplicit, kValid, kSameUpper, kSameLower };

Extents list_of(Call& call, std::string_view name, size_t count, int64_t fallback) {
  Extents values = call.integers(name);
  if (values.empty()) values.assign(count, fallback);
  if (values.size() == count) return values;
  const std::string reason =
      text("\"{}\" is {}, but must have {} values", name, to_text(values), count);
  if (name == "strides" && values.size() == count + 2) {
    refuse(reason + ": an old tf2onnx wrote this, and lost the layout and the padding",
           "convert the model again with a current tf2onnx");
  }
  fail("{}", reason);
}

AutoPad read_auto_pad(Call& call) {
  return call.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::kExplicit},
                                           {"", AutoPad::kExplicit},
                                           {"VALID", AutoPad::kValid},
                                           {"SAME_UPPER", AutoPad::kSameUpper},
                                           {"SAME_LOWER", AutoPad::kSameLower}});
}

bool is_same(AutoPad mode) { return mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower; }

void check_pads_agree(const Window& written, const Window& automatic) {
  if (has_padding(written) && written != automatic) {
    fail("\"pads\" and \"auto_pad\" ask for different padding");
  }
}

Window padded_window(Call& call, const Extents& kernel, Value channels_last) {
  const Window written = read_window(call, kernel);
  const AutoPad mode = read_auto_pad(call);
  Window window = written;
  if (is_same(mode)) set_same_padding(window, channels_last, mode == AutoPad::kSameLower);
  if (mode == AutoPad::kValid) {
    for (WindowAxis& axis : window) axis.pad_before = axis.pad_after = 0;
  }
  check_pads_agree(written, window);
  return window;
}

// A window op's input turned channels-last, and the way back for its results.
class WindowInput {
 public:
  WindowInput(Call& call, Value x, size_t spatial_rank)
      : is_unbatched_(static_cast<size_t>(x.rank()) == spatial_rank + 1), value_(x) {
    if (is_unbatched_) {
      call.services().warn(
          text("a {}-D {} on an input of rank {} is not valid ONNX; it runs as in PyTorch, with no "
               "batch "
               "axis",
               spatial_rank, call.op_type(), x.rank()));
      x = unsqueeze(x, {0});
    } else if (static_cast<size_t>(x.rank()) != spatial_rank + 2) {
      fail("a {}-D window needs an input of rank {}, but has {}", spatial_rank, spatial_rank + 2,
           x.to_text());
    }
    value_ = to_channels_last(x);
  }

  Value value() const { return value_; }
  Value restored(Value result) const {
    result = to_channels_first(result);
    return is_unbatched_ ? squeeze(result, {0}) : result;
  }

 private:
  bool is_unbatched_;
  Value value_;
};

bool is_all_zero(Value value) {
  const std::optional<Tensor> tensor = value.constant();
  for (int64_t i = 0; tensor && i < tensor->count(); ++i) {
    if (tensor->real(i) != 0) return false;
  }
  return tensor.has_value();
}

Value with_bias(Value y, std::optional<Value> bias) {
  // For a Conv3d without a bias, PyTorch's exporter writes zeros of the shape [filters, 2].
  if (!bias || (bias->rank() > 1 && is_all_zero(*bias))) return y;
  y.builder().require_equal(y.extent(-1), element_count(bias->shape()),
                            "the number of filters and the length of the bias");
  return y + along_axis(*bias, -1, y.rank());
}

void import_conv(Call& call) {
  call.set_result(convolution(call, call.input(0), call.input(1), call.optional_input(2)));
}

// [channels, filters / groups, taps...] -> [filters, taps..., channels / groups]
Value transposed_weights(Value weights, int64_t groups) {
  const int64_t channels = fixed_extent(weights, 0, "the weights' number of channels");
  if (groups < 1 || channels % groups != 0) {
    fail("{} channels cannot be split into {} groups", channels, groups);
  }
  if (groups == 1) return move_axis(weights, 0, -1);
  const Shape taps = subshape(weights.shape(), 2, weights.rank());
  const Value grouped =
      reshape(weights, {groups, channels / groups, weights.extent(1) * element_count(taps)});
  return reshape(move_axis(grouped, 1, -1),
                 joined(joined({weights.extent(1) * groups}, taps), {channels / groups}));
}

Window transposed_window(Call& call, const Extents& kernel, Value x) {
  const size_t rank = kernel.size();
  const Window written = read_window(call, kernel);
  const AutoPad mode = read_auto_pad(call);
  const Extents extra = list_of(call, "output_padding", rank, 0);
  Extents wanted = call.integers("output_shape");
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != rank) {
    fail("\"output_shape\" is {}, but must have {} values", to_text(wanted), rank);
  }

  Window window = written;
  for (size_t i = 0; i < rank; ++i) {
    if (extra[i] < 0) fail("\"output_padding\" is {}, but must not be negative", to_text(extra));
    WindowAxis& axis = window[i];
    if (mode != AutoPad::kExplicit || !wanted.empty()) axis.pad_before = axis.pad_after = 0;
    if (wanted.empty() && !is_same(mode)) continue;
    const Dim input = x.extent(static_cast<int>(i) + 1);
    const Dim output = wanted.empty() ? input * axis.stride : Dim(wanted[i]);
    const Dim total = transposed_output_extent(axis, input) + extra[i] - output;
    const Dim cut = max(total, 0);  // an output that is too long grows at its end
    const Dim half = floor_div(cut, 2);
    axis.pad_before = mode == AutoPad::kSameUpper ? half : cut - half;
    axis.pad_after = total - axis.pad_before;
  }
  if (wanted.empty()) check_pads_agree(written, window);  // else ONNX says to ignore the pads
  for (size_t i = 0; i < rank; ++i) window[i].pad_after = window[i].pad_after - extra[i];
  return window;
}

void import_conv_transpose(Call& call) {
  const Value weights = call.input(1);
  const Extents kernel = kernel_of(call, weights);
  const int64_t groups = call.integer("group", 1);
  const WindowInput x(call, call.input(0), kernel.size());
  const Value y = convolve_transposed(x.value(), transposed_weights(weights, groups),
                                      transposed_window(call, kernel, x.value()), groups);
  call.set_result(x.restored(with_bias(y, call.optional_input(2))));
}

Extents pool_kernel(Call& call) {
  Extents kernel = call.integers("kernel_shape");
  if (kernel.empty()) fail("the attribute \"kernel_shape\" is missing");
  return kernel;
}

Pool read_pool(Call& call, Pool::Kind kind, Value x) {
  // "Same" padding fixes the output's size, whichever way it is rounded.
  const bool ceil_mode = call.flag("ceil_mode") && !is_same(read_auto_pad(call));
  return {kind, padded_window(call, pool_kernel(call), x), ceil_mode};
}

// Row-major positions in `extents` as column-major ones.
Value column_major(Value positions, const Shape& extents) {
  GraphBuilder& builder = positions.builder();
  Value result = builder.dim_scalar(0);
  for (auto extent = extents.rbegin(); extent != extents.rend(); ++extent) {
    const Value size = builder.dim_scalar(*extent);
    result = (result * size) + binary(ScalarOp::kMod, positions, size);
    positions = positions / size;
  }
  return result;
}

// ONNX's indices count through the whole tensor, channels first.
Value max_indices(Value x, const Pool& pool, bool is_column_major) {
  GraphBuilder& builder = x.builder();
  const int rank = x.rank();
  const Shape spatial = subshape(x.shape(), 1, rank - 1);
  Value within = builder.add(PoolIndices{pool.window, pool.ceil_mode}, {x});
  if (is_column_major) within = column_major(within, spatial);
  const Value plane = (iota(builder, x.extent(0), 0, rank) * builder.dim_scalar(x.extent(-1))) +
                      iota(builder, x.extent(-1), -1, rank);
  return within + (plane * builder.dim_scalar(element_count(spatial)));
}

void import_max_pool(Call& call) {
  const WindowInput x(call, call.input(0), pool_kernel(call).size());
  const Pool pool = read_pool(call, Pool::Kind::kMax, x.value());
  const bool is_column_major = call.flag("storage_order");
  call.set_result(x.restored(call.builder().add(pool, {x.value()})));
  if (call.wants_output(1)) {
    call.set_output(1, x.restored(max_indices(x.value(), pool, is_column_major)));
  }
}

void import_average_pool(Call& call) { call.set_result(average_pool(call, call.input(0))); }

void import_lp_pool(Call& call) {
  const WindowInput x(call, call.input(0), pool_kernel(call).size());
  const double p = call.real("p", 2);
  if (!(p > 0)) fail("p is {}, but must be positive", p);
  const DType type = x.value().type();
  const Value sums = call.builder().add(
      read_pool(call, Pool::Kind::kSum, x.value()),
      {map(cast(x.value(), working_type(type)), [&](Scalar v) { return power(abs(v), p); })});
  call.set_result(x.restored(map(sums, [&](Scalar sum) { return power(sum, 1 / p).cast(type); })));
}

void import_max_unpool(Call& call) {
  const Value x = call.input(0);
  const Window window = read_window(call, pool_kernel(call));
  if (x.rank() != std::ssize(window) + 2) fail("{} does not fit the kernel's rank", x.to_text());
  Shape shape = x.shape();
  for (size_t i = 0; i < window.size(); ++i) {
    shape[i + 2] = transposed_output_extent(window[i], shape[i + 2]);
  }
  if (call.has_input(2)) shape = call.dims(2, "the output's shape");
  const Shape flat = {element_count(x.shape())};
  const Value zeros = expand(call.builder().scalar(0, x.type()), {element_count(shape)});
  call.set_result(reshape(
      call.builder().add(Scatter{}, {zeros, reshape(call.input(1), flat), reshape(x, flat)}),
      shape));
}

// The attributes that tf2onnx copies from a TensorFlow node which it cannot convert.
class TensorFlowWindow {
 public:
  explicit TensorFlowWindow(Call& call)
      : call_(call),
        is_channels_first_(call.choice<bool>("data_format", {{"NDHWC", false}, {"NCDHW", true}})),
        input_(call.input(0)) {
    call.accept("T");  // repeats the input's type
    if (input_.rank() != 5) fail("it needs an input of rank 5, but has {}", input_.to_text());
    if (is_channels_first_) input_ = to_channels_last(input_);
  }

  Value input() const { return input_; }
  Value restored(Value y) const { return is_channels_first_ ? to_channels_first(y) : y; }

  Extents spatial(std::string_view name) const {
    const Extents all = list_of(call_, name, 5, 1);
    if (all[0] != 1 || all[is_channels_first_ ? 1 : 4] != 1) {
      refuse(text("\"{}\" is {}, but must be 1 on the batch and the channels", name, to_text(all)));
    }
    const auto first = all.begin() + (is_channels_first_ ? 2 : 1);
    return {first, first + 3};
  }

  Window window(const Extents& kernel) const {
    const Extents strides = spatial("strides");
    const Extents dilations = spatial("dilations");
    Window window;
    for (size_t i = 0; i < kernel.size(); ++i)
      window.push_back({kernel[i], strides[i], dilations[i]});
    check_window(window);
    if (!call_.has("padding")) fail("the attribute \"padding\" is missing");
    if (call_.choice<bool>("padding", {{"VALID", false}, {"SAME", true}})) {
      set_same_padding(window, input_);
    }
    return window;
  }

 private:
  Call& call_;
  bool is_channels_first_;
  Value input_;
};

void import_tensorflow_conv(Call& call) {
  const TensorFlowWindow op(call);
  const Value weights = call.input(1);  // [taps..., channels / groups, filters]
  if (weights.rank() != 5) fail("it needs weights of rank 5, but has {}", weights.to_text());
  Extents extents;
  for (int axis = 0; axis < 4; ++axis) {
    extents.push_back(fixed_extent(weights, axis, "the shape of the weights"));
  }
  const Dim channels = op.input().extent(-1);
  const int64_t groups =
      channels.is_constant() && extents[3] > 0 ? channels.value() / extents[3] : 1;
  extents.pop_back();
  call.set_result(op.restored(convolve(op.input(), move_axis(weights, -1, 0), op.window(extents),
                                       std::max<int64_t>(groups, 1))));
}

template <Pool::Kind Kind>
void import_tensorflow_pool(Call& call) {
  const TensorFlowWindow op(call);
  if (!call.has("ksize")) fail("the attribute \"ksize\" is missing");
  call.set_result(
      op.restored(call.builder().add(Pool{Kind, op.window(op.spatial("ksize"))}, {op.input()})));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"AveragePool", 1, import_average_pool},
    {"Conv", 1, import_conv},
    {"ConvTranspose", 1, import_conv_transpose},
    {"LpPool", 2, import_lp_pool},
    {"MaxPool", 1, import_max_pool},
    {"MaxUnpool", 9, import_max_unpool},
    {"AvgPool3D", 1, import_tensorflow_pool<Pool::Kind::kMean>, 1, kTensorFlowDomain},
    {"Conv3D", 1, import_tensorflow_conv, 1, kTensorFlowDomain},
    {"MaxPool3D", 1, import_tensorflow_pool<Pool::Kind::kMax>, 1, kTensorFlowDomain},
});

}  // namespace

Value average_pool(Call& call, Value x) {
  const WindowInput input(call, x, pool_kernel(call).size());
  Pool pool = read_pool(call, Pool::Kind::kMean, input.value());
  pool.pads_are_zeros = call.flag("count_include_pad");
  return input.restored(call.builder().add(pool, {input.value()}));
}

Window read_window(Call& call, const Extents& kernel) {
  const size_t rank = kernel.size();
  const Extents strides = list_of(call, "strides", rank, 1);
  const Extents dilations = list_of(call, "dilations", rank, 1);
  const Extents pads = list_of(call, "pads", 2 * rank, 0);
  Window window;
  for (size_t i = 0; i < rank; ++i) {
    window.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  check_window(window);
  return window;
}

Extents kernel_of(Call& call, Value weights) {
  if (weights.rank() < 3) fail("the weights {} have too few axes", weights.to_text());
  Extents kernel;
  for (int axis = 2; axis < weights.rank(); ++axis) {
    kernel.push_back(fixed_extent(weights, axis, "the size of the kernel"));
  }
  if (const Extents declared = call.integers("kernel_shape");
      !declared.empty() && declared != kernel) {
    fail("\"kernel_shape\" is {}, but the weights are {}", to_text(declared), weights.to_text());
  }
  return kernel;
}

Value convolution(Call& call, Value x, Value weights, std::optional<Value> bias) {
  list_of(call, "strides", std::max(weights.rank() - 2, 0), 1);  // first, for its advice
  const Extents kernel = kernel_of(call, weights);
  const WindowInput input(call, x, kernel.size());
  const Window window = padded_window(call, kernel, input.value());
  const Value y =
      convolve(input.value(), to_channels_last(weights), window, call.integer("group", 1));
  return input.restored(with_bias(y, bias));
}

OpList window_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
