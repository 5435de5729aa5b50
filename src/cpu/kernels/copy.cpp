#include <algorithm>
#include <cstring>

#include "base/checked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/parallel.hpp"
#include "reference/padding.hpp"
#include "reference/strided.hpp"

namespace cuboid::cpu {
namespace {

using reference::CopyAxis;

// Where each element of a result lies in the input.
struct StridedRead {
  int64_t offset = 0;
  Extents strides;
};

std::optional<StridedRead> strided_read(const Problem& problem) {
  const Extents& input = problem.inputs[0].extents;
  const Extents& output = problem.outputs[0].extents;
  const Extents strides = row_major_strides(input);
  StridedRead read;
  if (const auto* transpose = std::get_if<Transpose>(problem.op)) {
    for (const int axis : transpose->permutation) read.strides.push_back(strides[axis]);
  } else if (const auto* slice = std::get_if<Slice>(problem.op)) {
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const int64_t first = slice->ranges[axis].start.evaluate(problem.symbols);
      const int64_t step = output[axis] > 1 ? slice->ranges[axis].step : 0;
      const int64_t last = checked_add(first, checked_multiply(output[axis] - 1, step));
      if (std::min(first, last) < 0 || std::max(first, last) >= input[axis]) {
        fail("positions {} to {} lie outside axis {} of {}", first, last, axis, to_text(input));
      }
      read.offset += first * strides[axis];
      read.strides.push_back(step * strides[axis]);
    }
  } else if (std::holds_alternative<Expand>(*problem.op)) {
    read.strides = reference::broadcast_strides(input);
  } else {
    return std::nullopt;
  }
  return read;
}

// A copy cut into tiles of one plane, for threads to share.
class TiledCopy {
 public:
  TiledCopy(int64_t element_bytes, const Extents& extents, const Extents& source_strides,
            const Extents& target_strides)
      : element_bytes_(element_bytes) {
    const std::vector<CopyAxis> axes =
        reference::copy_axes(extents, source_strides, target_strides);
    rows_ = axes.end()[-2];
    columns_ = axes.back();
    Extents planes;
    Extents from;
    Extents to;
    for (const CopyAxis& axis : std::span(axes).first(axes.size() - 2)) {
      planes.push_back(axis.extent);
      from.push_back(axis.source_stride);
      to.push_back(axis.target_stride);
    }
    source_planes_ = reference::Walk(planes, from);
    target_planes_ = reference::Walk(planes, to);
    plane_count_ = element_count(planes);
    // A transpose needs a cache line's worth of rows; a small tile stays in the L1 cache.
    constexpr int64_t kTileElements = 4096;
    const int64_t least_rows =
        columns_.source_stride == 1 ? 1 : std::min<int64_t>(rows_.extent, 32);
    tile_columns_ = std::min(columns_.extent, kTileElements / least_rows);
    tile_rows_ = std::min(rows_.extent, kTileElements / tile_columns_);
  }

  void run(int threads, const std::byte* source, std::byte* target) const {
    const int64_t across = ceil_div(columns_.extent, tile_columns_);
    const int64_t per_plane = across * ceil_div(rows_.extent, tile_rows_);
    const auto copy_tiles = [&](int64_t begin, int64_t end, int) {
      reference::Walk from = source_planes_;
      reference::Walk to = target_planes_;
      from.seek(begin / per_plane);
      to.seek(begin / per_plane);
      int64_t row = begin % per_plane / across * tile_rows_;
      int64_t column = begin % across * tile_columns_;
      for (int64_t tile = begin; tile < end; ++tile) {
        CopyAxis rows = rows_;
        CopyAxis columns = columns_;
        rows.extent = std::min(tile_rows_, rows_.extent - row);
        columns.extent = std::min(tile_columns_, columns_.extent - column);
        const int64_t read =
            from.offset() + (row * rows.source_stride) + (column * columns.source_stride);
        const int64_t write =
            to.offset() + (row * rows.target_stride) + (column * columns.target_stride);
        reference::copy_plane(element_bytes_, rows, columns, source + (read * element_bytes_),
                              target + (write * element_bytes_));
        column = (column + columns.extent) % columns_.extent;
        if (column == 0) row = (row + rows.extent) % rows_.extent;
        if (column == 0 && row == 0) {
          from.advance();
          to.advance();
        }
      }
    };
    parallel_for(threads, plane_count_ * per_plane, units_per_chunk(tile_rows_ * tile_columns_),
                 copy_tiles);
  }

 private:
  int64_t element_bytes_;
  CopyAxis rows_;
  CopyAxis columns_;
  reference::Walk source_planes_;
  reference::Walk target_planes_;
  int64_t plane_count_ = 1;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
};

class CopyKernel final : public Kernel {
 public:
  struct Part {
    size_t input = 0;
    int64_t source_offset_bytes = 0;
    int64_t target_offset_bytes = 0;
    TiledCopy copy;
  };

  CopyKernel(std::vector<Part> parts, int threads) : parts_(std::move(parts)), threads_(threads) {}

  void run(const Arguments& arguments) override {
    for (const Part& part : parts_) {
      const auto* source =
          static_cast<const std::byte*>(arguments.reads[part.input]) + part.source_offset_bytes;
      auto* target = static_cast<std::byte*>(arguments.outputs[0]) + part.target_offset_bytes;
      // The part of a Concat may have been made in place.
      if (source != target) part.copy.run(threads_, source, target);
    }
  }

 private:
  std::vector<Part> parts_;
  int threads_;
};

// Works in rows along the last padded axis: the middle of each is one copy.
class PadKernel final : public Kernel {
 public:
  PadKernel(const Problem& problem, int last_axis)
      : mode_(problem.as<Pad>().mode),
        input_(problem.inputs[0].extents),
        output_(problem.outputs[0].extents),
        strides_(row_major_strides(input_)),
        before_(evaluate(problem.as<Pad>().before, problem.symbols)),
        last_axis_(last_axis),
        element_bytes_(size_bytes(problem.inputs[0].type)),
        threads_(problem.threads) {}

  void run(const Arguments& arguments) override {
    const reference::AxisSplit split(output_, last_axis_);
    const int64_t row_elements = split.extent * split.inner;
    parallel_for(threads_, split.outer, units_per_chunk(row_elements),
                 [&](int64_t row, int64_t end, int) {
                   for (; row < end; ++row) {
                     write_row(arguments, row,
                               static_cast<std::byte*>(arguments.outputs[0]) +
                                   (row * row_elements * element_bytes_));
                   }
                 });
  }

 private:
  void fill(const Arguments& arguments, int64_t bytes, std::byte* target) const {
    if (bytes > 0) std::memcpy(target, arguments.reads[1], element_bytes_);
    for (int64_t filled = element_bytes_; filled < bytes; filled *= 2) {
      std::memcpy(target + filled, target, std::min(filled, bytes - filled));
    }
  }

  int64_t source_of(int axis, int64_t position) const {
    return reference::padded_source(mode_, position - before_[axis], input_[axis]);
  }

  void write_row(const Arguments& arguments, int64_t row, std::byte* target) const {
    const int64_t cell_bytes = strides_[last_axis_] * element_bytes_;
    const int64_t extent = output_[last_axis_];
    const auto* source = static_cast<const std::byte*>(arguments.reads[0]);
    for (int axis = last_axis_ - 1; axis >= 0; row /= output_[axis--]) {
      const int64_t position = source_of(axis, row % output_[axis]);
      if (position < 0) return fill(arguments, extent * cell_bytes, target);
      source += position * strides_[axis] * element_bytes_;
    }
    const auto write_border = [&](int64_t begin, int64_t end) {
      if (mode_ == Pad::Mode::kConstant) {
        return fill(arguments, (end - begin) * cell_bytes, target + (begin * cell_bytes));
      }
      for (int64_t i = begin; i < end; ++i) {
        std::memcpy(target + (i * cell_bytes), source + (source_of(last_axis_, i) * cell_bytes),
                    cell_bytes);
      }
    };
    const int64_t before = before_[last_axis_];
    write_border(0, before);
    std::memcpy(target + (before * cell_bytes), source, input_[last_axis_] * cell_bytes);
    write_border(before + input_[last_axis_], extent);
  }

  Pad::Mode mode_;
  Extents input_;
  Extents output_;
  Extents strides_;
  Extents before_;
  int last_axis_;
  int64_t element_bytes_;
  int threads_;
};

}  // namespace

std::optional<int64_t> view_offset_bytes(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  if (std::holds_alternative<Reshape>(*problem.op)) return 0;
  if (std::holds_alternative<Pad>(*problem.op) && problem.inputs[0].extents == output.extents)
    return 0;
  const std::optional<StridedRead> read = strided_read(problem);
  if (!read) return std::nullopt;
  const reference::Walk walk(output.extents, read->strides);
  const bool is_dense =
      output.count() == 1 || (walk.run_stride() == 1 && walk.run_length() == output.count());
  return is_dense ? std::optional(read->offset * size_bytes(output.type)) : std::nullopt;
}

Offer make_strided_copy(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  const StridedRead read = *strided_read(problem);
  const int64_t element_bytes = size_bytes(output.type);
  const CopyKernel::Part part{.source_offset_bytes = read.offset * element_bytes,
                              .copy = TiledCopy(element_bytes, output.extents, read.strides,
                                                row_major_strides(output.extents))};
  return std::make_unique<CopyKernel>(std::vector{part}, problem.threads);
}

Offer make_concat(const Problem& problem) {
  const int axis = problem.as<Concat>().axis;
  const int64_t element_bytes = size_bytes(problem.outputs[0].type);
  const Extents strides = row_major_strides(problem.outputs[0].extents);
  std::vector<CopyKernel::Part> parts;
  int64_t offset_bytes = 0;
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const Extents& extents = problem.inputs[i].extents;
    if (extents[axis] == 0) continue;
    parts.push_back(
        {.input = i,
         .target_offset_bytes = offset_bytes,
         .copy = TiledCopy(element_bytes, extents, row_major_strides(extents), strides)});
    offset_bytes += extents[axis] * strides[axis] * element_bytes;
  }
  return std::make_unique<CopyKernel>(std::move(parts), problem.threads);
}

Offer make_pad(const Problem& problem) {
  const Extents& input = problem.inputs[0].extents;
  const Extents before = evaluate(problem.as<Pad>().before, problem.symbols);
  const Extents after = evaluate(problem.as<Pad>().after, problem.symbols);
  int last_axis = -1;
  for (int axis = 0; axis < std::ssize(input); ++axis) {
    if (before[axis] < 0 || after[axis] < 0) return Declined{"it crops"};
    if (before[axis] + after[axis] > 0) last_axis = axis;
  }
  if (last_axis < 0) return Declined{"nothing is padded"};
  return std::make_unique<PadKernel>(problem, last_axis);
}

}  // namespace cuboid::cpu
