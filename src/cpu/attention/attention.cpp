// Attention with a running softmax. A thread takes a few panels of queries, and passes the keys and
// values by them a block at a time. Only one block's scores for one panel ever exist.
#include "cpu/attention/attention.hpp"

#include <algorithm>
#include <cfloat>

#include "base/checked.hpp"
#include "cpu/attention/scores.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/attention.hpp"
#include "cpu/simd/products.hpp"

namespace cuboid::cpu {
namespace {

// A block's scores, keys and values stay in the L1 cache, and a thread's panels in the L2.
constexpr int64_t kBlockKeys = 60;
constexpr int64_t kPanelsBytes = 384 << 10;

// One matrix of a stack.
struct Matrix {
  const float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  // A head's rows are short and far apart, which the processor does not foresee.
  void prefetch(int64_t first, int64_t count) const {
    for (int64_t row = first; column_stride == 1 && row < std::min(first + count, rows); ++row) {
      for (int64_t at = 0; at < columns; at += kCacheLineBytes / 4)
        __builtin_prefetch(data + (row * row_stride) + at, 0, 2);
    }
  }

  // They would also compete for the same cache sets.
  void pack(int64_t first, int64_t count, float* target) const {
    for (int64_t row = first; row < first + count; ++row, target += columns) {
      const float* source = data + (row * row_stride);
      if (column_stride == 1) {
        std::copy_n(source, columns, target);
      } else {
        for (int64_t i = 0; i < columns; ++i) target[i] = source[i * column_stride];
      }
    }
  }
};

// Some queries, and all that is kept for them, with a lane for each.
struct Panel {
  int64_t first;
  int64_t count;
  int64_t width;
  float* queries;
  float* sums;
  float* highest;
  float* total;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Problem& problem, const Addressing& addressing)
      : op_(problem.as<Attention>()),
        batch_(problem.outputs[0].extents.begin(), problem.outputs[0].extents.end() - 2),
        queries_(problem.outputs[0].extents.end()[-2]),
        keys_(problem.inputs[1].extents.end()[-2]),
        depth_(problem.inputs[1].extents.back()),
        channels_(problem.outputs[0].extents.back()),
        lanes_(simd::widths().lanes),
        width_(lanes_ * simd::widths().panel_vectors),
        threads_(problem.threads),
        output_(batch_, problem.outputs[0].extents, addressing.output.strides),
        scores_(problem, batch_, width_) {
    for (size_t i = 0; i < addressing.inputs.size(); ++i) {
      inputs_.emplace_back(batch_, problem.inputs[i].extents, addressing.inputs[i].strides,
                           addressing.inputs[i].offset);
    }
    const int64_t items = element_count(batch_);
    const int64_t panels = ceil_div(queries_, width_);
    const int64_t fitting = std::max<int64_t>(kPanelsBytes / (4 * panel_floats()), 1);
    const int64_t wanted = threads_ > 1 ? ceil_div(int64_t{4} * threads_, items) : 1;
    job_panels_ = ceil_div(panels, std::max(ceil_div(panels, fitting), wanted));
    item_jobs_ = ceil_div(panels, job_panels_);
    traits_.thread_bytes =
        4 * round_up((job_panels_ * panel_floats()) + scores_.register_floats() +
                         ((kBlockKeys + 1) * width_) + (kBlockKeys * (depth_ + channels_)),
                     kCacheLineBytes);
    traits_.inner_flops = 2 * static_cast<double>(items * queries_) *
                          static_cast<double>(keys_ * (depth_ + channels_));
  }

  void run(const Arguments& arguments) override {
    parallel_for(threads_, element_count(batch_) * item_jobs_, 1,
                 [&](int64_t job, int64_t /*end*/, int thread) {
                   attend(arguments, job / item_jobs_, job % item_jobs_ * job_panels_ * width_,
                          reinterpret_cast<float*>(arguments.thread_memory(thread)));
                 });
  }

 private:
  int64_t panel_floats() const { return (depth_ + channels_ + 2) * width_; }

  Panel panel_at(int64_t first, float* memory) const {
    const int64_t count = std::min(width_, queries_ - first);
    float* const sums = memory + (depth_ * width_);
    float* const highest = sums + (channels_ * width_);
    return {first, count, round_up(count, lanes_), memory, sums, highest, highest + width_};
  }

  void start(const Panel& panel, const Matrix& queries) const {
    if (panel.count < panel.width) std::fill_n(panel.queries, depth_ * panel.width, 0.0F);
    const float scale = scores_.scale();
    for (int64_t query = 0; query < panel.count; ++query) {
      const float* row = queries.data + ((panel.first + query) * queries.row_stride);
      queries.prefetch(panel.first + query + lanes_, 1);
      for (int64_t i = 0; i < depth_; ++i)
        panel.queries[(i * panel.width) + query] = row[i * queries.column_stride] * scale;
    }
    std::fill_n(panel.highest, panel.width, -FLT_MAX);
    std::fill_n(panel.total, panel.width, 0.0F);
  }

  void finish(const Panel& panel, float* output) const {
    for (int64_t query = 0; query < panel.count; ++query) {
      float* row = output + ((panel.first + query) * output_.row_stride);
      const float total = panel.total[query];
      const bool is_zeroed = op_.zeroes_nan && !(total > 0);
      const float scale = 1 / total;
      for (int64_t i = 0; i < channels_; ++i) {
        row[i * output_.column_stride] =
            is_zeroed ? 0 : panel.sums[(i * panel.width) + query] * scale;
      }
    }
  }

  void attend(const Arguments& arguments, int64_t item, int64_t first_query, float* memory) const {
    const auto matrix = [&](const float* data, const Stack& stack, int64_t rows, int64_t columns) {
      return Matrix{data + stack.start_of(item), rows, columns, stack.row_stride,
                    stack.column_stride};
    };
    const Matrix queries = matrix(arguments.floats(0), inputs_[0], queries_, depth_);
    const Matrix keys = matrix(arguments.floats(1), inputs_[1], keys_, depth_);
    const Matrix values = matrix(arguments.floats(2), inputs_[2], keys_, channels_);
    const Matrix results = matrix(arguments.output_floats(), output_, queries_, channels_);
    const Scores::Item terms = scores_.item_at(arguments.reads.subspan(inputs_.size()), item);
    const int64_t panels = std::min(job_panels_, ceil_div(queries_ - first_query, width_));
    const auto panel_of = [&](int64_t i) {
      return panel_at(first_query + (i * width_), memory + (i * panel_floats()));
    };
    float* const registers = memory + (job_panels_ * panel_floats());
    float* const rescale = registers + scores_.register_floats();
    float* const scores = rescale + width_;
    float* const block_keys = scores + (kBlockKeys * width_);
    float* const block_values = block_keys + (kBlockKeys * depth_);

    scores_.prepare(registers);
    for (int64_t i = 0; i < panels; ++i) start(panel_of(i), queries);
    const int64_t share = ceil_div(kBlockKeys, panels);  // of the next block, to fetch with a panel
    for (int64_t first_key = 0; first_key < keys_; first_key += kBlockKeys) {
      const int64_t count = std::min(kBlockKeys, keys_ - first_key);
      keys.pack(first_key, count, block_keys);
      values.pack(first_key, count, block_values);
      for (int64_t i = 0; i < panels; ++i) {
        const Panel panel = panel_of(i);
        const Tile tile{panel.first, panel.count, panel.width, first_key, count};
        keys.prefetch(first_key + count + (i * share), share);
        simd::multiply_panel({block_keys, depth_, 1, count, depth_, panel.queries, panel.width,
                              scores_.bias(terms, tile), nullptr, scores});
        values.prefetch(first_key + count + (i * share), share);
        if (first_key + count == keys_) results.prefetch(panel.first, panel.count);
        scores_.finish(terms, tile, scores, registers);
        simd::step_softmax({scores, count, panel.width, panel.highest, panel.total, rescale});
        if (op_.has_factor) scores_.weigh(terms, tile, scores, registers);
        simd::multiply_panel({block_values, 1, channels_, channels_, count, scores, panel.width,
                              first_key == 0 ? nullptr : panel.sums, rescale, panel.sums});
      }
    }
    float* const output = arguments.output_floats() + output_.start_of(item);
    for (int64_t i = 0; i < panels; ++i) finish(panel_of(i), output);
  }

  Attention op_;
  Extents batch_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;     // of a query or a key
  int64_t channels_;  // of a value
  int64_t lanes_;
  int64_t width_;  // the queries of a whole panel
  int threads_;
  Stack output_;
  Scores scores_;
  std::vector<Stack> inputs_;
  int64_t job_panels_ = 1;
  int64_t item_jobs_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Problem& problem, const Addressing& addressing) {
  return std::make_unique<AttentionKernel>(problem, addressing);
}

}  // namespace cuboid::cpu
