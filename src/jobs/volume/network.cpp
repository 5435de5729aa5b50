#include "jobs/volume/network.hpp"

#include <algorithm>
#include <cmath>

#include "base/checked.hpp"
#include "builder/builder.hpp"
#include "runtime/ports.hpp"

namespace cuboid {
namespace {

// The channels are the end of the shape that the scores do not share. Failing that they are the end
// that is fixed, or the shorter end if both are.
bool looks_channels_last(const Signature& signature) {
  const Shape& shape = signature.inputs[0].type.shape;
  if (!signature.outputs.empty() && signature.outputs[0].type.shape.size() == shape.size()) {
    const Shape& scores = signature.outputs[0].type.shape;
    const bool fits_first = std::equal(shape.begin() + 2, shape.end(), scores.begin() + 2);
    const bool fits_last = std::equal(shape.begin() + 1, shape.end() - 1, scores.begin() + 1);
    if (fits_first != fits_last) return fits_last;
  }
  const Dim& first = shape[1];
  const Dim& last = shape.back();
  return last.is_constant() && (!first.is_constant() || last.value() < first.value());
}

ScoreKind kind_in_graph(Model& model, size_t network) {
  if (const std::optional<Graph> graph = model.graph(network)) return score_kind(*graph);
  const std::vector<Port>& outputs = model.signature(network).outputs;
  return outputs.empty() || is_float(outputs[0].type.element) ? ScoreKind::kUnknown
                                                              : ScoreKind::kLabels;
}

Grid in_slot(Grid grid, int64_t slot) {
  grid.view.origin =
      static_cast<std::byte*>(grid.view.origin) + (slot * grid.count() * size_bytes(grid.type()));
  return grid;
}

std::string shape_text(const Extents& extents) {
  std::vector<std::string> parts;
  for (const int64_t extent : extents) parts.push_back(std::to_string(extent));
  return join(parts, "x");
}

}  // namespace

WindowNetwork::WindowNetwork(std::shared_ptr<Model> model, size_t network, BuildOptions options,
                             const std::vector<int64_t>& window)
    : path_(model->path()),
      model_(std::move(model)),
      network_(network),
      options_(std::move(options)),
      declared_(model_->signature(network)) {
  if (model_->description(network).signature.state_count > 0) {
    fail(ErrorKind::kUnsupported,
         "\"{}\" keeps state, so each window would depend on the one before; give a model that "
         "keeps none",
         path_);
  }
  if (network == 0)
    score_kind_ = recipe_of(stored_recipe(model_->description(), path_).scan).scores;
  if (score_kind_ == ScoreKind::kUnknown) score_kind_ = kind_in_graph(*model_, network);
  flat_axes_ = window.size() == 2 ? 1 : 0;
  if (declared_.inputs.size() != 1 || declared_.inputs[0].type.rank() != 5 - flat_axes_) {
    fail(
        "\"{}\" takes {}, but segment needs one input of rank 5: batch, channels and three axes; "
        "or of rank 4, with a --window of two extents",
        path_, ports_text(declared_, declared_.inputs));
  }
  const Port& port = declared_.inputs[0];
  channels_last_ = looks_channels_last(declared_);
  if (port.type.shape[0].is_constant()) batch_ = port.type.shape[0].value();
  if (window.empty()) return;
  window_ =
      flat_axes_ == 1 ? Index3{1, window[0], window[1]} : Index3{window[0], window[1], window[2]};
  for (int axis = flat_axes_; axis < 3; ++axis) {
    if (!spatial(axis).is_constant() || spatial(axis).value() == (*window_)[axis]) continue;
    fail(
        "\"{}\" takes {}, which is not the window {}; if the network is fully convolutional, give "
        "the model --shape {}={}",
        path_, ports_text(declared_, {port}), shape_text(window), port.name,
        shape_text(tensor_extents(fixed_channels().value_or(1), *window_, channels_last_)));
  }
}

const Dim& WindowNetwork::spatial(int axis) const {
  return declared_.inputs[0].type.shape[axis - flat_axes_ + (channels_last_ ? 1 : 2)];
}

Extents WindowNetwork::tensor_extents(int64_t channels, const Index3& window,
                                      bool channels_last) const {
  Extents extents = {batch_};
  for (int axis = flat_axes_; axis < 3; ++axis) extents.push_back(window[axis]);
  extents.insert(channels_last ? extents.end() : extents.begin() + 1, channels);
  return extents;
}

std::optional<int64_t> WindowNetwork::fixed_channels() const {
  const Shape& shape = declared_.inputs[0].type.shape;
  const Dim& channels = channels_last_ ? shape.back() : shape[1];
  return channels.is_constant() ? std::optional(channels.value()) : std::nullopt;
}

std::optional<Index3> WindowNetwork::fixed_window() const {
  const Index3 window = window_for({});
  return element_count(window) > 0 ? std::optional(window) : std::nullopt;
}

Index3 WindowNetwork::window_for(const Index3& volume) const {
  if (window_) return *window_;
  Index3 window = volume;
  for (int axis = 0; axis < 3; ++axis) {
    if (spatial(axis).is_constant()) window[axis] = spatial(axis).value();
  }
  return window;
}

void WindowNetwork::check_channels(const ScanFiles& scan, int64_t added,
                                   const Reporter& reporter) const {
  const int64_t wanted = fixed_channels() ? *fixed_channels() - added : scan.channels();
  const bool fits = wanted == scan.channels();
  for (size_t i = 0; i < scan.volumes.size(); ++i) {
    if (!scan.volumes[i].channels_are_times) continue;
    const std::string series = text("\"{}\" is a time series of {} volumes", scan.paths[i],
                                    scan.volumes[i].voxels.extents()[0]);
    if (!fits) {
      fail("{}, but the model takes {} channel(s); extract one volume, or split them into a folder",
           series, wanted);
    }
    reporter.warn(series + ", which the model gets as its channels");
  }
  if (fits) return;
  fail("\"{}\" takes {}, with {} channel(s){}, but the scan has {}; give one 3-D scan per channel",
       path_, ports_text(declared_, declared_.inputs), wanted,
       added > 0 ? " beside the previous stage's labels" : "", scan.channels());
}

void WindowNetwork::check_values(VoxelDevice& device, const Grid& volume) const {
  const Port& port = declared_.inputs[0];
  const DType type = port.type.element;
  if (is_float(type) && type != DType::kF16) return;
  for (int64_t channel = 0; channel < volume.channels; ++channel) {
    const voxels::Facts facts = device.survey(volume.channel(channel));
    const std::array<double, 2> range = {facts.lowest, facts.highest};
    const Tensor held = Tensor::of_reals(type, {2}, range);
    const auto survives = [&](int end) {
      return is_float(type) ? std::isfinite(held.real(end)) : held.real(end) == range[end];
    };
    if (survives(0) && survives(1) && (is_float(type) || facts.fractions == 0)) continue;
    fail(
        "input \"{}\" takes {}, which cannot hold the prepared values of {:g} to {:g}; check "
        "--intensity",
        port.name, name_of(type), facts.lowest, facts.highest);
  }
}

// A model is built for the first size, which is fastest. When a second comes, it is built once more
// with its sizes left open, if it can be.
void WindowNetwork::open(const Extents& extents) {
  BuildOptions options = options_;
  const NamedShapes shapes = {{declared_.inputs[0].name, extents}};
  const bool is_second = engine_ != nullptr;
  context_.reset();
  engine_ = wide_engine_ = nullptr;
  weight_memory_.reset();
  opened_for_ = extents;
  if (is_second) {
    try {
      options.tune_shapes = shapes;
      engine_ = open_network(*model_, network_, options);
      is_pinned_ = false;
      return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
    }
  }
  options.data_shapes = shapes;
  engine_ = open_network(*model_, network_, options);
  is_pinned_ = is_static(engine().signature.inputs[0].type.shape);
  const std::vector<Port>& outputs = engine().signature.outputs;
  if (outputs.size() > 1) {
    options.reporter.note(
        text("labelling \"{}\", the first of {} outputs; --outputs chooses another",
             outputs[0].name, outputs.size()));
  }
}

void WindowNetwork::rest() {
  bound_.clear();
  context_.reset();
  wide_.reset();
  engine_memory_ = wide_memory_ = nullptr;
  outputs_.clear();
  input_ = output_ = widened_ = {};
}

void WindowNetwork::bind(VoxelDevice& device, int64_t channels, const Index3& window) {
  const Extents extents = tensor_extents(channels, window, channels_last_);
  if (extents == bound_) return;
  rest();
  try {
    if (!engine_ || (is_pinned_ && extents != opened_for_)) open(extents);
    context_.emplace(engine_);
    context_->bind({&extents, 1});
  } catch (const Error& error) {
    const bool is_about_size =
        error.kind() == ErrorKind::kInvalid || error.kind() == ErrorKind::kOutOfMemory;
    if (fixed_window() || !is_about_size) throw;
    fail(error.kind(), "{}\nThat was for the whole volume of {} voxels; try --window", error.what(),
         to_text(window));
  }
  if (engine().signature.outputs.empty()) fail("\"{}\" has no outputs", path_);
  if (is_counted(engine().signature, 0))
    fail("the size of what \"{}\" gives depends on the data; choose its scores with --outputs",
         path_);
  allocate(device, channels, window);
  bound_ = extents;
}

void WindowNetwork::allocate(VoxelDevice& device, int64_t channels, const Index3& window) {
  if (engine().device->id() == device.device().id()) {
    if (!weight_memory_)
      weight_memory_ = device.reserve(engine().program->weight_bytes(), "the network");
    engine_memory_ = device.reserve(context_->activation_bytes(), "the network");
  }
  const auto buffer = [&](const Port& port, const Extents& extents) {
    return device.allocate(checked_multiply(element_count(extents), size_bytes(port.type.element)),
                           "the network's input and outputs");
  };
  const Signature& signature = engine().signature;
  input_ = Grid::dense(buffer(signature.inputs[0], context_->input_extents()[0]),
                       signature.inputs[0].type.element, channels, window, channels_last_);
  for (int64_t slot = 1; slot < batch_; ++slot) device.clear(input(slot));
  output_pointers_.clear();
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    outputs_.push_back(buffer(signature.outputs[i], context_->output_extents()[i]));
    output_pointers_.push_back(outputs_.back().get());
  }

  // The scores usually share the input's layout, and may lack an axis of channels.
  const Extents& given = context_->output_extents()[0];
  const int64_t classes = element_count(given) / (batch_ * element_count(window));
  Extents bare = tensor_extents(1, window, true);
  bare.pop_back();
  for (const bool last : {channels_last_, !channels_last_}) {
    if (classes == 0 || (given != bare && given != tensor_extents(classes, window, last))) continue;
    output_ = Grid::dense(outputs_[0], signature.outputs[0].type.element, classes, window, last);
    if (output_.type() != DType::kF32)
      widened_ = device.allocate(DType::kF32, classes, window, "the scores");
    return;
  }
  fail(
      "the output \"{}\" is {}, which is not a score for each of the {} voxels that went in; check "
      "that the model segments, or choose another output with --outputs",
      output_name(), to_text(given), to_text(window));
}

Grid WindowNetwork::input(int64_t slot) const { return in_slot(input_, slot); }

void WindowNetwork::run(VoxelDevice& device, Context& context) {
  const void* source = input_.view.origin;
  const Bindings bindings = {{&source, 1}, output_pointers_};
  if (context.engine().device->id() == device.device().id())
    return context.enqueue(bindings, nullptr);
  if (device.is_host()) return context.run(bindings);
  Tensor copied(input_.type(), bound_);
  device.device().download(copied.mutable_data<void>(), source, std::ssize(copied.bytes()));
  const Bytes scores = context.run(std::span<const Tensor>(&copied, 1))[0].bytes();
  device.device().upload(output_pointers_[0], scores.data(), std::ssize(scores));
}

bool WindowNetwork::has_finite_scores(VoxelDevice& device, int64_t slots) const {
  for (int64_t slot = 0; slot < slots; ++slot) {
    // Whatever their layout, a slot's scores are one run of floats.
    Grid all = scores(device, slot);
    const auto [depth, height, width] = all.extents;
    all.view.strides[1] = height * width;
    all.view.strides[2] = width;
    all.view.strides[3] = 1;
    all.extents[0] = all.channels * depth;
    if (device.survey(all).not_finite != 0) return false;
  }
  return true;
}

void WindowNetwork::open_wide(VoxelDevice& device) {
  if (wide_) return;
  if (!wide_engine_) {
    BuildOptions options = options_;
    options.precision = Precision::kFp32;
    options.layer_precisions.clear();
    options.tune = false;  // it is for few windows
    options.reporter.on_message = nullptr;
    if (is_pinned_) options.data_shapes = {{declared_.inputs[0].name, bound_}};
    try {
      wide_engine_ = open_network(*model_, network_, options);
    } catch (const Error& error) {
      fail(error.kind(), "a window's scores are not finite in FP16, and it cannot run in FP32: {}",
           error.what());
    }
  }
  Context context(wide_engine_);
  context.bind({&bound_, 1});
  if (wide_engine_->device->id() == device.device().id()) {
    wide_memory_ = device.reserve(
        wide_engine_->program->weight_bytes() + context.activation_bytes(), "the network in FP32");
  }
  wide_.emplace(std::move(context));
}

void WindowNetwork::run_wide(VoxelDevice& device) {
  open_wide(device);
  run(device, *wide_);
  wide_->finish(nullptr);
}

Grid WindowNetwork::scores(VoxelDevice& device, int64_t slot) const {
  if (output_.type() == DType::kF32) return in_slot(output_, slot);
  device.copy(in_slot(output_, slot), widened_);
  return widened_;
}

}  // namespace cuboid
