#include <algorithm>
#include <chrono>
#include <cstring>

#include "cpu/layer.hpp"
#include "cpu/machine.hpp"
#include "cpu/parallel.hpp"
#include "cpu/program.hpp"
#include "cpu/storage.hpp"

namespace cuboid::cpu {
namespace {

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(const Model& model) : model_(model) {}

  void bind(std::span<const int64_t> symbols) override {
    if (is_bound_ && std::equal(symbols.begin(), symbols.end(), symbols_.begin(), symbols_.end()))
      return;
    is_bound_ = false;
    symbols_.assign(symbols.begin(), symbols.end());
    schedule_ = make_schedule(model_, symbols_);
    storage_ = plan_storage(model_.graph, schedule_);
    require_memory(needed_bytes(), "the tensors of this model at this input size");
    if (arena_ == nullptr || storage_.arena_bytes > arena_capacity_bytes_ ||
        storage_.arena_bytes < arena_capacity_bytes_ / 2) {
      arena_.reset();
      arena_ = allocate_bytes(storage_.arena_bytes);
      arena_capacity_bytes_ = storage_.arena_bytes;
    }
    for (const Layer& layer : schedule_.layers) {
      reads_.reserve(layer.reads.size());
      results_.reserve(layer.node->outputs.size());
    }
    is_bound_ = true;
  }

  void run(const Bindings& bindings, Stream /*stream*/) override {
    expect(is_bound_, "an executor is bound before it runs");
    const ThreadScope scope(model_.options.threads);
    for (size_t step = 0; step < schedule_.layers.size(); ++step) run_layer(step, bindings);
    copy_outputs(bindings);
  }

  void finish(Stream /*stream*/) override {}

  std::vector<LayerReport> profile(const Bindings& bindings) override {
    run(bindings, nullptr);  // touches the arena's pages
    std::vector<LayerReport> reports;
    for (const Layer& layer : schedule_.layers) {
      reports.push_back(describe(model_.graph, *layer.node, layer.tactic));
      count_work(schedule_, layer, reports.back());
    }
    const ThreadScope scope(model_.options.threads);
    for (size_t step = 0; step < reports.size(); ++step) {
      const auto start = std::chrono::steady_clock::now();
      run_layer(step, bindings);
      const auto elapsed = std::chrono::steady_clock::now() - start;
      reports[step].milliseconds = std::chrono::duration<double, std::milli>(elapsed).count();
    }
    return reports;
  }

  int64_t activation_bytes() const override { return storage_.arena_bytes; }

 private:
  double needed_bytes() const {
    auto total = static_cast<double>(storage_.arena_bytes);
    for (const std::vector<ValueId>* ports : {&model_.graph.inputs(), &model_.graph.outputs()}) {
      for (const ValueId value : *ports)
        total += static_cast<double>(schedule_.values[value].bytes());
    }
    return total;
  }

  // Of a layer's result, which never lies in an input or a constant.
  std::byte* target_of(ValueId value, const Bindings& bindings) const {
    const Location& location = storage_.values[value];
    void* base = location.space == Location::Space::kOutput ? bindings.outputs[location.index]
                                                            : arena_.get();
    return static_cast<std::byte*>(base) + location.offset_bytes;
  }

  const std::byte* source_of(ValueId value, const Bindings& bindings) const {
    const Location& location = storage_.values[value];
    switch (location.space) {
      case Location::Space::kInput:
        return static_cast<const std::byte*>(bindings.inputs[location.index]) +
               location.offset_bytes;
      case Location::Space::kKnown:
        return schedule_.known[location.index]->bytes().data() + location.offset_bytes;
      default:
        return target_of(value, bindings);
    }
  }

  void run_layer(size_t step, const Bindings& bindings) {
    const Layer& layer = schedule_.layers[step];
    if (layer.kernel == nullptr) return;
    reads_.clear();
    results_.clear();
    for (const ValueId value : layer.reads) reads_.push_back(source_of(value, bindings));
    for (const ValueId value : layer.node->outputs) results_.push_back(target_of(value, bindings));
    std::byte* scratch = arena_.get() + storage_.scratch_offsets_bytes[step];
    try {
      layer.kernel->run({reads_, results_, scratch});
      if (layer.epilogue != nullptr) {
        // The result stands in for the last input, just before the epilogue's operands.
        const size_t first = layer.node->inputs.size() - 1;
        reads_[first] = results_[0];
        layer.epilogue->run({std::span(reads_).subspan(first), results_, scratch});
      }
    } catch (const Error& error) {
      fail_in(*layer.node, error);
    }
  }

  // Those that could not be made in place: inputs, constants, repeats and parts of larger values.
  void copy_outputs(const Bindings& bindings) const {
    for (size_t i = 0; i < bindings.outputs.size(); ++i) {
      const ValueId value = model_.graph.outputs()[i];
      const std::byte* source = source_of(value, bindings);
      auto* target = static_cast<std::byte*>(bindings.outputs[i]);
      if (source == target) continue;
      parallel_for(model_.options.threads, schedule_.values[value].bytes(), 16 * kChunkElements,
                   [=](int64_t begin, int64_t end, int) {
                     std::memcpy(target + begin, source + begin, end - begin);
                   });
    }
  }

  const Model& model_;
  bool is_bound_ = false;
  std::vector<int64_t> symbols_;
  Schedule schedule_;
  Storage storage_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_capacity_bytes_ = 0;
  std::vector<const void*> reads_;
  std::vector<void*> results_;
};

}  // namespace

std::unique_ptr<Executor> create_executor(const Model& model) {
  return std::make_unique<CpuExecutor>(model);
}

}  // namespace cuboid::cpu
