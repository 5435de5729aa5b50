#include "cuda/exec/program.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "cuda/exec/launch_graph.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/exec/schedule.hpp"

namespace cuboid::cuda {
namespace {

struct LoadedPlan {
  std::shared_ptr<Gpu> gpu;
  Plan plan;
  Signature signature;
  Schedule schedule;
  std::vector<StateSize> states;
  std::vector<LoadedKernel> kernels;
  std::shared_ptr<void> weights_memory;
  std::vector<DevicePointer> weights;
  int64_t weight_bytes = 0;
};

void upload_weights(LoadedPlan& loaded) {
  constexpr int64_t kAlignment = 256;
  std::vector<int64_t> offsets;
  for (const Bytes& piece : loaded.plan.weights) {
    offsets.push_back(loaded.weight_bytes);
    loaded.weight_bytes += round_up(static_cast<int64_t>(piece.size()), kAlignment);
  }
  loaded.weights_memory = loaded.gpu->allocate(loaded.weight_bytes);
  for (size_t i = 0; i < offsets.size(); ++i) {
    void* target = static_cast<std::byte*>(loaded.weights_memory.get()) + offsets[i];
    const Bytes& piece = loaded.plan.weights[i];
    loaded.gpu->upload(target, piece.data(), static_cast<int64_t>(piece.size()));
    loaded.weights.push_back(device_pointer(target));
  }
}

void load_kernels(LoadedPlan& loaded) {
  std::vector<int> shared_bytes(loaded.plan.modules.size());
  for (const Launch& launch : loaded.plan.launches) {
    shared_bytes[launch.module] = std::max(shared_bytes[launch.module], launch.shared_bytes);
  }
  for (size_t i = 0; i < shared_bytes.size(); ++i) {
    loaded.kernels.push_back(load_kernel(*loaded.gpu, loaded.plan.modules[i], shared_bytes[i]));
  }
}

// Returns whether any pointer changed.
template <typename Pointer>
bool adopt_pointers(std::span<Pointer const> given, const std::vector<Port>& ports,
                    std::vector<DevicePointer>& known) {
  expect(given.size() == ports.size(), "one pointer for each input and output");
  bool changed = false;
  for (size_t i = 0; i < given.size(); ++i) {
    const DevicePointer pointer = device_pointer(given[i]);
    if (pointer % kPointerAlignment != 0) {
      fail("\"{}\" must start at a multiple of {} bytes on the GPU; copy it to a new allocation",
           ports[i].name, kPointerAlignment);
    }
    changed |= known[i] != pointer;
    known[i] = pointer;
  }
  return changed;
}

void refuse_capture_of_states(const LoadedPlan& loaded, Stream stream) {
  if (loaded.states.empty() || !loaded.gpu->is_capturing(stream)) return;
  fail(ErrorKind::kUnsupported,
       "the engine's states move from run to run, so a run cannot be captured into a CUDA graph; "
       "enqueue it outside the capture");
}

class GpuExecutor final : public Executor {
 public:
  explicit GpuExecutor(const LoadedPlan& loaded)
      : loaded_(loaded), gpu_(*loaded.gpu), driver_(gpu_.driver()) {
    const Gpu::Scope scope(gpu_);
    const Gpu::BesideCapture beside(gpu_);
    const size_t layers = loaded.plan.layers.size();
    void* status = nullptr;
    driver_.check(
        driver_.allocate_host(&status, sizeof(int32_t) * (layers + 1), kHostAllocationMapped),
        "allocating host memory");
    status_memory_ = gpu_.own(status, driver_.free_host);
    status_ = {static_cast<int32_t*>(status), layers};
    std::fill(status_.begin(), status_.end(), 0);
    driver_.check(driver_.host_to_device_pointer(&memory_.status, status, 0),
                  "mapping host memory");
    memory_.weights = loaded.weights;
    memory_.inputs.resize(loaded.signature.inputs.size());
    memory_.outputs.resize(loaded.signature.outputs.size());
  }

  void bind(std::span<const int64_t> symbols) override {
    const Gpu::Scope scope(gpu_);
    const Gpu::BesideCapture beside(gpu_);
    graph_.reset();
    launches_.clear();
    symbols_ = plan_symbols({symbols.begin(), symbols.end()}, gpu_.multiprocessors());
    place_buffers();
    // The caller's tensors are not known yet, so the graph starts out pointing at the arena.
    std::fill(memory_.inputs.begin(), memory_.inputs.end(), device_pointer(arena_.get()));
    std::fill(memory_.outputs.begin(), memory_.outputs.end(), device_pointer(arena_.get()));
    std::vector<LaunchGraph::Step> steps;
    const auto add_run = [&](const Launch& launch, std::span<const int64_t> with_steps,
                             std::vector<int> parents) {
      steps.push_back({.parents = std::move(parents)});
      try {
        launches_.emplace_back(launch, loaded_.kernels[launch.module].function, with_steps);
        launches_.back().point_at(memory_, driver_);
      } catch (const Error& error) {
        fail(error.kind(), "node {}: {}", loaded_.plan.layers[launch.layer].nodes, error.what());
      }
    };
    for_each_run(loaded_.plan, loaded_.schedule, symbols_, add_run);
    for (size_t i = 0; i < steps.size(); ++i) steps[i].launch = &launches_[i];
    graph_.emplace(gpu_, std::move(steps));
  }

  void run(const Bindings& bindings, Stream stream) override {
    expect(graph_.has_value(), "an executor is bound before it runs");
    const Gpu::Scope scope(gpu_);
    refuse_capture_of_states(loaded_, stream);
    const bool was_stale = std::exchange(is_stale_, true);  // stays set if a pointer is refused
    const bool new_inputs =
        adopt_pointers(bindings.inputs, loaded_.signature.inputs, memory_.inputs);
    const bool new_outputs =
        adopt_pointers(bindings.outputs, loaded_.signature.outputs, memory_.outputs);
    if (was_stale || new_inputs || new_outputs) {
      for (size_t i = 0; i < launches_.size(); ++i) {
        if (!launches_[i].uses_callers_tensors()) continue;
        launches_[i].point_at(memory_, driver_);
        graph_->refresh(static_cast<int>(i));
      }
    }
    is_stale_ = false;
    if (!gpu_.is_capturing(stream)) return graph_->start(stream);
    if (captured_arenas_.empty() || captured_arenas_.back() != arena_)
      captured_arenas_.push_back(arena_);
    graph_->start_each(stream);
  }

  void finish(Stream stream) override {
    const Gpu::Scope scope(gpu_);
    const Gpu::BesideCapture beside(gpu_);
    driver_.check(driver_.synchronize_stream(stream), "running the engine");
    const auto failed = std::find(status_.begin(), status_.end(), 1);
    if (failed == status_.end()) return;
    std::fill(status_.begin(), status_.end(), 0);
    fail("node {}: an index is out of range; check the inputs that it comes from",
         loaded_.plan.layers[failed - status_.begin()].nodes);
  }

  std::vector<LayerReport> profile(const Bindings& bindings) override {
    run(bindings, nullptr);
    finish(nullptr);
    const Gpu::Scope scope(gpu_);
    std::vector<LayerReport> reports = layer_reports(loaded_.plan);
    std::vector<std::vector<BoundLaunch*>> by_layer(reports.size());
    for (BoundLaunch& launch : launches_) by_layer[launch.layer()].push_back(&launch);
    // In order, so that each layer reads what the earlier ones really produce.
    for (size_t i = 0; i < reports.size(); ++i) {
      reports[i].flops = static_cast<double>(loaded_.plan.layers[i].flops.evaluate(symbols_));
      reports[i].bytes = static_cast<double>(loaded_.plan.layers[i].bytes.evaluate(symbols_));
      reports[i].milliseconds = time_in_sequence_ms(gpu_, by_layer[i]);
    }
    return reports;
  }

  int64_t activation_bytes() const override { return used_bytes_; }

 private:
  void place_buffers() {
    const MemoryLayout layout =
        loaded_.schedule.place_buffers(evaluate(loaded_.plan.buffers_bytes, symbols_));
    used_bytes_ = layout.total_bytes;
    if (!arena_ || used_bytes_ > arena_bytes_) {
      arena_.reset();  // first, so that both are never held; freeing waits for earlier runs
      arena_ = gpu_.allocate(used_bytes_);
      arena_bytes_ = used_bytes_;
    }
    memory_.buffers.clear();
    for (const int64_t offset : layout.offsets_bytes) {
      memory_.buffers.push_back(device_pointer(arena_.get()) + offset);
    }
  }

  const LoadedPlan& loaded_;
  Gpu& gpu_;
  const Driver& driver_;
  std::shared_ptr<void> status_memory_;
  std::span<int32_t> status_;
  std::shared_ptr<void> arena_;
  std::vector<std::shared_ptr<void>> captured_arenas_;  // the caller's graphs outlast a bind
  int64_t arena_bytes_ = 0;
  int64_t used_bytes_ = 0;
  std::vector<int64_t> symbols_;
  Memory memory_;
  bool is_stale_ = false;
  std::vector<BoundLaunch> launches_;
  std::optional<LaunchGraph> graph_;
};

class GpuProgram final : public Program, public StateSupport {
 public:
  explicit GpuProgram(LoadedPlan loaded) : loaded_(std::move(loaded)) {}

  std::unique_ptr<Executor> create_executor() const override {
    return std::make_unique<GpuExecutor>(loaded_);
  }
  std::vector<LayerReport> layers() const override { return layer_reports(loaded_.plan); }
  int64_t weight_bytes() const override { return loaded_.weight_bytes; }
  Demand demand(std::span<const int64_t> symbols) const override {
    Demand demand;
    for (const PlanLayer& layer : loaded_.plan.layers) {
      demand.add_layer(static_cast<double>(layer.bytes.evaluate(symbols)),
                       static_cast<double>(layer.flops.evaluate(symbols)));
    }
    return demand;
  }

  std::vector<StateSize> state_sizes() const override { return loaded_.states; }
  void copy(void* target, const void* source, int64_t bytes, Stream stream) const override {
    const Gpu& gpu = *loaded_.gpu;
    const Gpu::Scope scope(gpu);
    refuse_capture_of_states(loaded_, stream);
    if (gpu.driver().copy_on_stream == nullptr)
      fail(ErrorKind::kDevice,
           "the NVIDIA driver cannot copy on a stream, as states need; update it");
    gpu.driver().check(
        gpu.driver().copy_on_stream(device_pointer(target), device_pointer(source), bytes, stream),
        "moving a state");
  }

 private:
  LoadedPlan loaded_;
};

}  // namespace

LoadedKernel load_kernel(Gpu& gpu, const Bytes& image, int shared_bytes) {
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  const Gpu::Scope scope(gpu);
  const Driver& driver = gpu.driver();
  Handle module = nullptr;
  driver.check(driver.load_module(&module, image.data()), "loading a kernel");
  LoadedKernel kernel{.module = gpu.own(module, driver.unload_module)};
  driver.check(driver.module_function(&kernel.function, module, "run"), "finding a kernel");
  if (shared_bytes > kSharedBytesWithoutAsking) {
    driver.check(driver.set_function_attribute(kernel.function, kFunctionMaxDynamicSharedBytes,
                                               shared_bytes),
                 "reserving shared memory");
  }
  return kernel;
}

std::unique_ptr<Program> create_program(Plan plan, const Signature& signature,
                                        std::shared_ptr<Gpu> gpu, std::vector<StateSize> states) {
  Schedule schedule(plan);
  LoadedPlan loaded{std::move(gpu), std::move(plan), signature, std::move(schedule),
                    std::move(states)};
  upload_weights(loaded);
  load_kernels(loaded);
  loaded.plan.weights.clear();
  return std::make_unique<GpuProgram>(std::move(loaded));
}

std::vector<LayerReport> layer_reports(const Plan& plan) {
  std::vector<LayerReport> reports;
  for (const PlanLayer& layer : plan.layers) {
    reports.push_back({.nodes = layer.nodes, .op = layer.op, .tactic = layer.tactic});
  }
  return reports;
}

}  // namespace cuboid::cuda
