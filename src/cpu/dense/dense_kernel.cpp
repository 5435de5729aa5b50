#include "cpu/dense/dense_kernel.hpp"

#include <cmath>

#include "base/checked.hpp"
#include "cpu/kernels/moments.hpp"

namespace cuboid::cpu {

std::optional<DenseShape> DenseShape::of(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(problem.op);
  if (conv == nullptr || conv->groups != 1 || conv->window.size() > 3 ||
      problem.inputs[1].constant == nullptr)
    return std::nullopt;
  return of(problem, conv->window);
}

DenseShape DenseShape::of(const Problem& problem, const Window& window) {
  const Extents& input = problem.inputs[0].extents;
  const Extents& output = problem.outputs[0].extents;
  DenseShape shape{.batch = input[0], .channels = input.back(), .filters = output.back()};
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    shape.axes[3 - window.size() + i] = {axis.size,     axis.stride,
                                         axis.dilation, axis.pad_before.evaluate(problem.symbols),
                                         input[i + 1],  output[i + 1]};
  }
  return shape;
}

DenseKernel::DenseKernel(const Problem& problem, const DenseShape& shape, bool is_bf16)
    : shape_(shape),
      widths_(simd::widths()),
      threads_(problem.threads),
      vectors_(widths_.vectors(shape.filters)),
      epilogue_(match_affine(problem.epilogue, problem.epilogue_inputs())) {
  // Even panels, so that none is much narrower than the rest.
  const int64_t count = ceil_div(vectors_, widths_.panel_vectors);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = ceil_div(vectors_ * i, count);
    panels_.push_back({first, static_cast<int>(ceil_div(vectors_ * (i + 1), count) - first)});
  }
  for (int rows = 1; rows <= simd::kTileRows; ++rows) {
    for (int vectors = 1; vectors <= widths_.panel_vectors; ++vectors)
      tiles_[rows][vectors] = simd::tile_function(rows, vectors, is_bf16);
  }
  if (problem.neighbours != nullptr) statistics_ = problem.neighbours->statistics;
  traits_.applies_epilogue = epilogue_.has_value();
  // Where the last vector overlaps, it would read what the one before it wrote.
  if (epilogue_ && epilogue_->residual && shape.filters % widths_.lanes == 0)
    traits_.overwritable = {*epilogue_->residual + 1};
}

int64_t DenseKernel::reserve(int64_t bytes) {
  return std::exchange(traits_.scratch_bytes,
                       checked_add(traits_.scratch_bytes, round_up(bytes, kCacheLineBytes)));
}

int64_t DenseKernel::filter_of(const Panel& panel, int64_t lane) const {
  const int64_t filter =
      widths_.first_channel(panel.first_vector + (lane / widths_.lanes), shape_.filters) +
      (lane % widths_.lanes);
  return filter < shape_.filters ? filter : -1;
}

void DenseKernel::plan_parts(int64_t parts_per_item) {
  parts_per_item_ = std::clamp<int64_t>(kMostParts / shape_.batch, 1, parts_per_item);
  if (statistics_)
    statistics_offset_bytes_ =
        reserve(shape_.batch * parts_per_item_ * vectors_ * int64_t{sizeof(simd::LaneSums)});
}

simd::LaneSums* DenseKernel::sums_of(const Arguments& arguments, int64_t part) const {
  return statistics_
             ? reinterpret_cast<simd::LaneSums*>(arguments.scratch + statistics_offset_bytes_) +
                   (part * vectors_)
             : nullptr;
}

simd::Affine DenseKernel::epilogue_at(const Arguments& arguments, int64_t item) const {
  return epilogue_ ? epilogue_->at_item(arguments.reads.subspan(2), item) : simd::Affine{};
}

simd::Finish DenseKernel::finishing(const Arguments& arguments, const simd::Affine& epilogue,
                                    int64_t part) const {
  return {.filters = shape_.filters,
          .epilogue = &epilogue,
          .output = arguments.output_floats(),
          .statistics = sums_of(arguments, part)};
}

void DenseKernel::lay_out(const simd::Affine& affine, float* output, const Panel& panel,
                          int64_t period, simd::PanelEpilogue& epilogue) const {
  epilogue.filters = shape_.filters;
  epilogue.affine = &affine;
  epilogue.output = output;
  const int64_t lanes = widths_.lanes;
  for (int vector = 0; vector < panel.vectors; ++vector) {
    const int64_t first = widths_.first_channel(panel.first_vector + vector, shape_.filters);
    epilogue.channels[vector] = first;
    int64_t channel = first < period ? first : first % period;
    for (int64_t at = vector * lanes; at < (vector + 1) * lanes; ++at) {
      const auto own = [&](const float* values, float usual) {
        return values != nullptr ? values[channel] : usual;
      };
      epilogue.scales[at] = own(affine.scale, 1);
      epilogue.shifts[at] = own(affine.shifts[0], 0) + own(affine.shifts[1], 0);
      if (++channel == period) channel = 0;
    }
  }
}

void DenseKernel::clear_statistics(const Arguments& arguments) const {
  if (statistics_)
    std::fill_n(sums_of(arguments, 0), shape_.batch * parts_per_item_ * vectors_, simd::LaneSums{});
}

void DenseKernel::measure(const Arguments& arguments, int64_t first_voxel, int64_t voxels,
                          std::span<const Panel> panels, int64_t part) const {
  constexpr int64_t kRows = 128;  // few enough for sums in float
  const simd::Affine nothing;
  simd::Finish job = finishing(arguments, nothing, part);
  job.sums_stride = shape_.filters;
  job.vectors = 1;
  const int64_t end = panels.back().first_vector + panels.back().vectors;
  for (int64_t done = 0; done < voxels; done += kRows) {
    job.rows = std::min(kRows, voxels - done);
    job.first_voxel = first_voxel + done;
    for (job.first_vector = panels.front().first_vector; job.first_vector < end;
         ++job.first_vector) {
      job.sums = job.output + (job.first_voxel * shape_.filters) +
                 widths_.first_channel(job.first_vector, shape_.filters);
      simd::finish(job);
    }
  }
}

void DenseKernel::write_statistics(const Arguments& arguments) const {
  if (!statistics_) return;
  const float* gamma = arguments.floats(arguments.reads.size() - 2);
  const float* beta = arguments.floats(arguments.reads.size() - 1);
  const int64_t members = statistics_->group_size;
  for (int64_t first = 0; first < shape_.batch * shape_.filters; first += members) {
    const int64_t item = first / shape_.filters;
    Moments total;
    for (int64_t at = first; at < first + members; ++at) {
      const int64_t vector = at % shape_.filters / widths_.lanes;
      const int64_t lane = (at % shape_.filters) - widths_.first_channel(vector, shape_.filters);
      for (int64_t part = 0; part < parts_per_item_; ++part) {
        const simd::LaneSums& own = sums_of(arguments, (item * parts_per_item_) + part)[vector];
        if (own.count > 0)
          total.join(
              Moments::around(own.centre[lane], own.count, own.sum[lane], own.squares[lane]));
      }
    }
    for (int64_t at = first; at < first + members; ++at) {
      std::tie(arguments.output_floats(1)[at], arguments.output_floats(2)[at]) = total.coefficients(
          statistics_->epsilon, gamma[at % shape_.filters], beta[at % shape_.filters]);
    }
  }
}

}  // namespace cuboid::cpu
