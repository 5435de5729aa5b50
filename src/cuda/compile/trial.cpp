#include "cuda/compile/trial.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/exec/launch_graph.hpp"
#include "cuda/exec/program.hpp"

namespace cuboid::cuda {
namespace {

void fill_randomly(Gpu& gpu, void* memory, int64_t bytes, DType type) {
  constexpr int64_t kPatternCount = int64_t{16} * 1021;  // so that no stride of a tensor repeats it
  const Tensor pattern = trial_data(type, std::min(kPatternCount, bytes / size_bytes(type)));
  auto filled = static_cast<int64_t>(pattern.bytes().size());
  gpu.upload(memory, pattern.bytes().data(), filled);
  for (; filled > 0 && filled < bytes; filled *= 2) {
    gpu.driver().check(gpu.driver().copy(device_pointer(memory) + filled, device_pointer(memory),
                                         std::min(filled, bytes - filled)),
                       "filling a buffer");
  }
}

// Whether an offset from a view's start is one of its elements, and not padding or a neighbour's.
// `axes` holds (stride, extent), by falling stride.
bool is_element(int64_t offset, const std::vector<std::pair<int64_t, int64_t>>& axes) {
  for (const auto& [stride, extent] : axes) {
    if (offset / stride >= extent) return false;
    offset %= stride;
  }
  return offset == 0;
}

}  // namespace

Tensor trial_data(DType type, int64_t count) {
  constexpr double kIntegers = 16;  // few, so that sums of their products do not saturate
  Tensor data(type, {count});
  uint32_t state = 1;
  for (int64_t i = 0; i < count; ++i) {
    state = (state * 1664525) + 1013904223;
    const double fraction = (state >> 8) / double{1 << 24};
    const double whole = std::floor(fraction * (type == DType::kBool ? 2 : kIntegers));
    data.set_real(i, is_float(type) ? (2 * fraction) - 1
                                    : whole - (is_signed_integer(type) ? kIntegers / 2 : 0));
  }
  return data;
}

DevicePointer& Trial::base_of(const View& view) {
  std::vector<DevicePointer>& bases = view.space == Address::Space::kBuffer    ? memory_.buffers
                                      : view.space == Address::Space::kWeights ? memory_.weights
                                      : view.space == Address::Space::kInput   ? memory_.inputs
                                                                               : memory_.outputs;
  if (std::ssize(bases) <= view.index) bases.resize(view.index + 1);
  return bases[view.index];
}

int64_t Trial::span_elems(const View& view) const {
  int64_t last = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    last +=
        std::max<int64_t>(setting_.typical((view.shape[axis] - 1) * view.strides_elems[axis]), 0);
  }
  return last + 1;
}

void Trial::provide(const View& view, bool is_read) {
  if (base_of(view) != 0) return;
  if (view.space == Address::Space::kWeights) {
    const Bytes weights = setting_.workspace.make_weights(view.index);
    kept_.push_back(gpu_.allocate(std::ssize(weights)));
    gpu_.upload(kept_.back().get(), weights.data(), std::ssize(weights));
  } else {
    const int64_t bytes = setting_.typical(setting_.workspace.bytes_of(view));
    kept_.push_back(gpu_.allocate(bytes));
    if (is_read) fill_randomly(gpu_, kept_.back().get(), bytes, view.type);
  }
  base_of(view) = device_pointer(kept_.back().get());
}

std::vector<Trial::Window> Trial::windows_of(const View& view) {
  constexpr int64_t kWindows = 4;
  constexpr int64_t kWindowElems = 4096;
  const int64_t span = span_elems(view);
  const int64_t count = std::min(span, kWindowElems);
  std::vector<Window> windows;
  for (int64_t i = 0; i < (count == span ? 1 : kWindows); ++i) {
    const int64_t first = i == kWindows - 1 ? span - count : (span - count) / (kWindows - 1) * i;
    const DevicePointer start =
        base_of(view) + ((setting_.typical(view.offset_elems) + first) * size_bytes(view.type));
    windows.push_back({first, count, reinterpret_cast<void*>(start)});
  }
  return windows;
}

std::vector<double> Trial::sample(const View& view) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t extent = setting_.typical(view.shape[axis]);
    if (extent > 1) axes.emplace_back(setting_.typical(view.strides_elems[axis]), extent);
  }
  std::sort(axes.rbegin(), axes.rend());
  std::vector<double> values;
  for (const Window& window : windows_of(view)) {
    Tensor copy(view.type, {window.count});
    gpu_.download(copy.mutable_data<std::byte>(), window.memory, std::ssize(copy.bytes()));
    for (int64_t i = 0; i < window.count; ++i) {
      if (is_element(window.first_elem + i, axes)) values.push_back(copy.real(i));
    }
  }
  return values;
}

Trial::Outcome Trial::run(const Tactic& tactic) {
  const Gpu::Scope scope(gpu_);
  std::vector<LoadedKernel> kernels;
  std::vector<Launch> launches;
  std::vector<View> scratch;
  for (const View& view : layer_.results) provide(view, true);
  for (const Kernel& kernel : tactic.kernels) {
    for (const View& view : kernel.reads) provide(view, true);
    for (const View& view : kernel.writes) {
      if (base_of(view) == 0) scratch.push_back(view);
      provide(view, false);
    }
    kernels.push_back(load_kernel(gpu_, library_.code(kernel.source), kernel.launch.shared_bytes));
    launches.push_back(kernel.launch);
    launches.back().waits_itself = setting_.device.features.early_starts;
  }
  std::vector<BoundLaunch> bound;
  for (size_t i = 0; i < launches.size(); ++i) {
    bound.emplace_back(launches[i], kernels[i].function, setting_.symbols)
        .point_at(memory_, gpu_.driver());
  }
  std::vector<BoundLaunch*> sequence;
  for (BoundLaunch& launch : bound) sequence.push_back(&launch);

  Outcome outcome;
  // So that a tactic cannot pass on what the one before it wrote. A result may share its buffer
  // with an operand, so every trial must then see the same values there: zeros.
  for (const View& view : layer_.results) {
    for (const Window& window : windows_of(view)) {
      const Tensor zeros(view.type, {window.count});
      gpu_.upload(window.memory, zeros.bytes().data(), std::ssize(zeros.bytes()));
    }
  }
  outcome.microseconds = 1000 * time_in_sequence_ms(gpu_, sequence);
  for (const View& view : layer_.results) outcome.samples.push_back(sample(view));
  for (const View& view : scratch) {
    std::erase_if(
        kept_, [&](const auto& memory) { return device_pointer(memory.get()) == base_of(view); });
    base_of(view) = 0;
  }
  return outcome;
}

}  // namespace cuboid::cuda
