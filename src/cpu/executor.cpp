#include <algorithm>
#include <chrono>
#include <optional>

#include "cpu/bound_graph.hpp"
#include "cpu/machine.hpp"
#include "cpu/parallel.hpp"
#include "cpu/program.hpp"

namespace cuboid::cpu {
namespace {

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(const Model& model) : model_(model) {}

  void bind(std::span<const int64_t> symbols) override {
    if (bound_ && std::equal(symbols.begin(), symbols.end(), symbols_.begin(), symbols_.end()))
      return;
    bound_.reset();
    symbols_.assign(symbols.begin(), symbols.end());
    BoundGraph bound(model_, symbols_);
    require_memory(needed_bytes(bound), "the tensors of this model at this input size");
    if (arena_ == nullptr || bound.arena_bytes() > arena_capacity_bytes_ ||
        bound.arena_bytes() < arena_capacity_bytes_ / 2) {
      arena_.reset();
      arena_ = allocate_bytes(bound.arena_bytes());
      arena_capacity_bytes_ = bound.arena_bytes();
    }
    bound_.emplace(std::move(bound));
  }

  void run(const Bindings& bindings, Stream /*stream*/) override {
    expect(bound_.has_value(), "an executor is bound before it runs");
    const ThreadScope scope(model_.options.threads);
    bound_->run(bindings, arena_.get());
  }

  void finish(Stream /*stream*/) override {}

  std::vector<LayerReport> profile(const Bindings& bindings) override {
    run(bindings, nullptr);  // touches the arena's pages
    std::vector<LayerReport> reports;
    for (const Layer& layer : bound_->schedule().layers) {
      reports.push_back(describe(model_.graph, layer));
      count_work(bound_->schedule(), layer, reports.back());
    }
    const ThreadScope scope(model_.options.threads);
    for (size_t step = 0; step < reports.size(); ++step) {
      const auto start = std::chrono::steady_clock::now();
      bound_->run_layer(step, bindings, arena_.get());
      const auto elapsed = std::chrono::steady_clock::now() - start;
      reports[step].milliseconds = std::chrono::duration<double, std::milli>(elapsed).count();
    }
    return reports;
  }

  int64_t activation_bytes() const override { return bound_ ? bound_->arena_bytes() : 0; }

 private:
  double needed_bytes(const BoundGraph& bound) const {
    auto total = static_cast<double>(bound.arena_bytes());
    for (const std::vector<ValueId>* ports : {&model_.graph.inputs(), &model_.graph.outputs()}) {
      for (const ValueId value : *ports)
        total += static_cast<double>(bound.schedule().values[value].bytes());
    }
    return total;
  }

  const Model& model_;
  std::vector<int64_t> symbols_;
  std::optional<BoundGraph> bound_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_capacity_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Executor> create_executor(const Model& model) {
  return std::make_unique<CpuExecutor>(model);
}

}  // namespace cuboid::cpu
