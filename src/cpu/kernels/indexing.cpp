#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/parallel.hpp"
#include "reference/operations.hpp"
#include "reference/strided.hpp"

namespace cuboid::cpu {
namespace {

class ArgReduceKernel final : public Kernel {
 public:
  explicit ArgReduceKernel(const Problem& problem)
      : op_(problem.as<ArgReduce>()),
        split_(problem.inputs[0].extents, op_.axis),
        threads_(problem.threads) {}

  void run(const Arguments& arguments) override {
    auto* result = static_cast<int64_t*>(arguments.outputs[0]);
    parallel_for(threads_, split_.lines(), units_per_chunk(split_.extent),
                 [&](int64_t line, int64_t end, int) {
                   int64_t column = line % split_.inner;
                   const float* plane = arguments.floats(0) + split_.at(line, 0) - column;
                   for (; line < end; ++line) {
                     result[line] = extreme_of(plane + column);
                     if (++column == split_.inner) {
                       column = 0;
                       plane += split_.extent * split_.inner;
                     }
                   }
                 });
  }

 private:
  // The last of ties is the first that a search from the end meets.
  int64_t extreme_of(const float* line) const {
    const int64_t step = op_.last_of_ties ? -1 : 1;
    const float sign = op_.largest ? 1 : -1;
    int64_t position = op_.last_of_ties ? split_.extent - 1 : 0;
    int64_t best = position;
    float leader = -HUGE_VALF;
    for (int64_t i = 0; i < split_.extent; ++i, position += step) {
      const float value = sign * line[position * split_.inner];
      if (std::isnan(value)) return position;
      best = value > leader ? position : best;
      leader = std::max(value, leader);
    }
    return best;
  }

  ArgReduce op_;
  reference::AxisSplit split_;
  int threads_;
};

template <typename Index>
class GatherKernel final : public Kernel {
 public:
  explicit GatherKernel(const Problem& problem)
      : axis_(problem.as<Gather>().axis),
        data_extents_(problem.inputs[0].extents),
        element_bytes_(size_bytes(problem.inputs[0].type)),
        index_count_(problem.inputs[1].count()),
        count_(problem.outputs[0].count()),
        threads_(problem.threads) {
    const Extents& extents = problem.outputs[0].extents;
    Extents strides = reference::broadcast_strides(data_extents_);
    axis_stride_ = std::exchange(strides[axis_], 0);
    line_ = reference::Walk(extents, strides);
    index_ = reference::Walk(extents, reference::broadcast_strides(problem.inputs[1].extents));
  }

  void run(const Arguments& arguments) override {
    const auto* indices = static_cast<const Index*>(arguments.reads[1]);
    const int64_t extent = data_extents_[axis_];
    for (const Index index : std::span(indices, index_count_)) {
      if (index < -extent || index >= extent)
        reference::fail_index(text("{}", index), axis_, data_extents_);
    }
    const auto* source = static_cast<const std::byte*>(arguments.reads[0]);
    auto* target = static_cast<std::byte*>(arguments.outputs[0]);
    const bool copies_rows = index_.run_stride() == 0 && line_.run_stride() == 1;
    parallel_for(threads_, count_, kChunkElements, [&](int64_t at, int64_t end, int) {
      reference::Walk line = line_;
      reference::Walk index = index_;
      line.seek(at);
      index.seek(at);
      while (at < end) {
        const int64_t length = std::min({end - at, line.run_length(), index.run_length()});
        const Index* positions = indices + index.offset();
        const int64_t line_start = line.offset();
        const int64_t line_step = line.run_stride();
        const int64_t index_step = index.run_stride();
        const int64_t axis_stride = axis_stride_;
        const auto copy = [=](int64_t count, int64_t bytes, int64_t element_bytes) {
          for (int64_t i = 0; i < count; ++i) {
            const int64_t position = positions[i * index_step];
            const int64_t offset = line_start + (i * line_step) +
                                   ((position < 0 ? position + extent : position) * axis_stride);
            std::memcpy(target + ((at + i) * element_bytes), source + (offset * element_bytes),
                        bytes);
          }
        };
        if (copies_rows) {
          copy(1, length * element_bytes_, element_bytes_);
        } else if (element_bytes_ == sizeof(float)) {
          copy(length, sizeof(float), sizeof(float));  // a known size needs no call
        } else {
          copy(length, element_bytes_, element_bytes_);
        }
        line.advance(length);
        index.advance(length);
        at += length;
      }
    });
  }

 private:
  int axis_;
  Extents data_extents_;
  int64_t element_bytes_;
  int64_t index_count_;
  int64_t count_;
  int threads_;
  int64_t axis_stride_ = 0;
  reference::Walk line_;
  reference::Walk index_;
};

}  // namespace

Offer make_arg_reduce(const Problem& problem) { return std::make_unique<ArgReduceKernel>(problem); }

Offer make_gather(const Problem& problem) {
  const DType type = problem.inputs[1].type;
  if (type == DType::kI64) return std::make_unique<GatherKernel<int64_t>>(problem);
  if (type == DType::kI32) return std::make_unique<GatherKernel<int32_t>>(problem);
  return Declined{text("the indices are {}", name_of(type))};
}

}  // namespace cuboid::cpu
