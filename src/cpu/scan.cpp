#include "cpu/scan.hpp"

#include <algorithm>
#include <cstring>

#include "base/checked.hpp"
#include "cpu/bound_graph.hpp"
#include "cpu/parallel.hpp"
#include "ir/scan.hpp"

namespace cuboid::cpu {
namespace {

// A sequence as [runs, steps, run_bytes]. An item of several runs is staged in scratch memory.
struct Items {
  int64_t runs = 0;
  int64_t run_bytes = 0;
  int64_t staging_offset_bytes = 0;

  bool is_staged() const { return runs > 1; }
};

class ScanKernel final : public Kernel {
 public:
  ScanKernel(const Model& model, const Problem& problem)
      : op_(problem.as<Scan>()),
        body_({*op_.body, model.options, model.weights, model.tuner}, problem.symbols),
        steps_(problem.inputs[first_sequence(op_)].extents[op_.sequence_axes[0]]),
        threads_(problem.threads),
        inputs_(problem.inputs.size()),
        outputs_(problem.outputs.size()) {
    reserve(body_.arena_bytes());
    for (int i = 0; i < op_.states; ++i) {
      spare_offsets_bytes_.push_back(reserve(problem.outputs[i].bytes()));
    }
    for (const int axis : op_.sequence_axes) {
      sequences_.push_back(items_of(problem.inputs[op_.states + sequences_.size()], axis));
    }
    for (const int axis : op_.output_axes) {
      stacks_.push_back(items_of(problem.outputs[op_.states + stacks_.size()], axis));
    }
    describe_steps();
  }

  void run(const Arguments& arguments) override {
    std::copy(arguments.reads.begin(), arguments.reads.end(), inputs_.begin());
    for (int64_t step = 0; step < steps_; ++step) {
      // A state goes back and forth between a spare place and its result, where it ends.
      const bool writes_results = (steps_ - step) % 2 == 1;
      for (int i = 0; i < op_.states; ++i) {
        outputs_[i] =
            writes_results ? arguments.outputs[i] : arguments.scratch + spare_offsets_bytes_[i];
      }
      run_step(arguments, op_.reverse ? steps_ - 1 - step : step);
      std::copy_n(outputs_.begin(), op_.states, inputs_.begin());
    }
  }

 private:
  int64_t reserve(int64_t bytes) {
    const int64_t offset_bytes = traits_.scratch_bytes;
    traits_.scratch_bytes = checked_add(offset_bytes, round_up(bytes, kCacheLineBytes));
    return offset_bytes;
  }

  Items items_of(const Operand& sequence, int axis) {
    if (sequence.count() == 0) return {};
    Items items{.runs = element_count(std::span(sequence.extents).first(axis))};
    items.run_bytes = sequence.bytes() / steps_ / items.runs;
    if (items.is_staged()) items.staging_offset_bytes = reserve(items.runs * items.run_bytes);
    return items;
  }

  void describe_steps() {
    std::vector<std::string> tactics;
    for (const Layer& layer : body_.schedule().layers) {
      if (layer.kernel == nullptr) continue;
      LayerReport own;
      count_work(body_.schedule(), layer, own);
      traits_.inner_flops += own.flops * static_cast<double>(steps_);
      if (std::count(tactics.begin(), tactics.end(), layer.tactic) == 0) {
        tactics.push_back(layer.tactic);
      }
    }
    traits_.detail = text("steps of [{}]", join(tactics, "; "));
  }

  void copy_runs(const Items& items, const std::byte* source, int64_t source_stride_bytes,
                 std::byte* target, int64_t target_stride_bytes) const {
    parallel_for(threads_, items.runs, units_per_chunk(items.run_bytes / 16),
                 [&](int64_t begin, int64_t end, int) {
                   for (int64_t run = begin; run < end; ++run) {
                     std::memcpy(target + (run * target_stride_bytes),
                                 source + (run * source_stride_bytes), items.run_bytes);
                   }
                 });
  }

  void run_step(const Arguments& arguments, int64_t position) {
    const auto staging = [&](const Items& items) {
      return arguments.scratch + items.staging_offset_bytes;
    };
    const auto stacked_item = [&](size_t i) {
      return static_cast<std::byte*>(arguments.outputs[op_.states + i]) +
             (position * stacks_[i].run_bytes);
    };
    for (size_t i = 0; i < sequences_.size(); ++i) {
      const Items& items = sequences_[i];
      const std::byte* item = static_cast<const std::byte*>(arguments.reads[op_.states + i]) +
                              (position * items.run_bytes);
      inputs_[op_.states + i] = items.is_staged() ? staging(items) : item;
      if (items.is_staged()) {
        copy_runs(items, item, steps_ * items.run_bytes, staging(items), items.run_bytes);
      }
    }
    for (size_t i = 0; i < stacks_.size(); ++i) {
      outputs_[op_.states + i] = stacks_[i].is_staged() ? staging(stacks_[i]) : stacked_item(i);
    }
    body_.run({inputs_, outputs_}, arguments.scratch);
    for (size_t i = 0; i < stacks_.size(); ++i) {
      const Items& items = stacks_[i];
      if (items.is_staged()) {
        copy_runs(items, staging(items), items.run_bytes, stacked_item(i),
                  steps_ * items.run_bytes);
      }
    }
  }

  const Scan& op_;
  BoundGraph body_;  // its arena starts the scratch memory
  int64_t steps_;
  int threads_;
  std::vector<int64_t> spare_offsets_bytes_;
  std::vector<Items> sequences_;
  std::vector<Items> stacks_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace

Choice make_scan(const Model& model, const Problem& problem) {
  auto kernel = std::make_unique<ScanKernel>(model, problem);
  std::string description = kernel->traits().detail;
  return {std::move(kernel), std::move(description)};
}

}  // namespace cuboid::cpu
