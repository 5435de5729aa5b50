#include <algorithm>
#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/convolution.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

// Along `axis`, x has each tap of each block, the tap outermost. Gives each pixel the sum of those
// that lie on it, of which there is at most one in each block that reaches it.
Value fold_axis(Value x, int axis, const WindowAxis& window, const Dim& pixels) {
  GraphBuilder& builder = x.builder();
  const auto stride = static_cast<double>(window.stride);
  const auto dilation = static_cast<double>(window.dilation);
  const Dim blocks = output_extent(window, pixels);
  const Value sources = map_all(
      {iota(builder, pixels, 0, 2) + builder.dim_scalar(window.pad_before),
       iota(builder, ceil_div(window.span(), window.stride), 1, 2), builder.dim_scalar(blocks)},
      [&](std::span<const Scalar> v) {
        using enum ScalarOp;
        const Scalar block = (v[0] / stride) - v[1];
        const Scalar offset = v[0] - (block * stride);
        const Scalar exists = (block > -1)
                                  .apply(kAnd, block < v[2])
                                  .apply(kAnd, offset < static_cast<double>(window.span()))
                                  .apply(kAnd, offset.apply(kMod, dilation) < 1);
        return exists.select((offset / dilation * v[2]) + block, block.number(-1));
      });
  const Value lined_up = reshape(sources, joined(sources.shape(), Shape(x.rank() - axis - 1, 1)));
  const Value terms = map(take(x, sources, axis), lined_up, [](Scalar term, Scalar source) {
    return (source < 0).select(term.number(0), term);
  });
  if (terms.extent(axis + 1) == Dim(1)) return squeeze(terms, {axis + 1});
  return reduce(terms, Reduce::Kind::kSum, {axis + 1}, false);
}

void import_col2im(Call& call) {
  Value x = call.input(0);
  const Shape image = call.dims(1, "the image's shape");
  const Extents kernel = call.constant_integers(2, "the block's shape");
  const int rank = static_cast<int>(kernel.size());
  if (x.rank() != 3 || image.size() != kernel.size()) {
    fail("it needs an input of rank 3 and two shapes of one length, but has {}, {} and {}",
         x.to_text(), call.builder().describe(image), to_text(kernel));
  }
  const Window window = read_window(call, kernel);
  const Shape planes = {x.extent(0), floor_div(x.extent(1), tap_count(window))};
  Shape apart = joined({element_count(planes)}, to_shape(kernel));
  Shape merged = {apart[0]};
  std::vector<int> order = {0};
  for (int i = 0; i < rank; ++i) {
    if (window[i].pad_before.value() < 0 || window[i].pad_after.value() < 0)
      fail("its pads must not be negative");
    apart.push_back(output_extent(window[i], image[i]));
    call.builder().require_at_least(apart.back(), 1, "the number of blocks along an axis");
    merged.push_back(apart.back() * kernel[i]);
    order.insert(order.end(), {1 + i, 1 + rank + i});
  }
  call.builder().require_equal(x.extent(2), element_count(subshape(apart, 1 + rank, 1 + 2 * rank)),
                               "the numbers of blocks in the input and in the image");
  x = reshape(transpose(reshape(x, apart), order), merged);
  for (int i = 0; i < rank; ++i) x = fold_axis(x, 1 + i, window[i], image[i]);
  call.set_result(reshape(x, joined(planes, image)));
}

// From offsets [samples, positions..., taps, axes], where GridSample must read each tap.
Value deformed_grid(Value offsets, const Window& window, const Shape& image) {
  GraphBuilder& builder = offsets.builder();
  const int rank = offsets.rank();
  const DType type = offsets.type();
  int64_t later_taps = 1;
  std::vector<Value> coordinates;  // of the last axis first
  for (int i = static_cast<int>(window.size()) - 1; i >= 0; --i) {
    const WindowAxis& axis = window[i];
    const Value rigid =
        map(iota(builder, offsets.extent(1 + i), 1 + i, rank),
            iota(builder, tap_count(window), rank - 2, rank), builder.dim_scalar(axis.pad_before),
            [&](Scalar position, Scalar tap, Scalar pad) {
              const Scalar own = (tap / static_cast<double>(later_taps))
                                     .apply(ScalarOp::kMod, static_cast<double>(axis.size));
              return ((position * static_cast<double>(axis.stride)) - pad +
                      (own * static_cast<double>(axis.dilation)))
                  .cast(type);
            });
    coordinates.push_back(map(rigid, slice_axis(offsets, -1, i, 1), builder.dim_scalar(image[i]),
                              [&](Scalar at, Scalar offset, Scalar extent) {
                                return ((((at + offset) * 2) + 1) / extent.cast(type)) - 1;
                              }));
    later_taps *= axis.size;
  }
  return concat(coordinates, -1);
}

// Samples every tap, and then convolves pointwise.
void import_deform_conv(Call& call) {
  GraphBuilder& builder = call.builder();
  const DType type = working_type(call.input(0).type());
  const Value weights = cast(call.input(1), type);
  const Window window = read_window(call, kernel_of(call, weights));
  const int rank = static_cast<int>(window.size());
  const int64_t taps = tap_count(window);
  const int64_t groups = call.integer("group", 1);
  const int64_t shifts = call.integer("offset_group", 1);
  const Value x = cast(call.input(0), type);
  const Dim channels = Dim(fixed_extent(weights, 1, "the weights' number of channels")) * groups;
  if (x.rank() != rank + 2 || groups < 1 || shifts < 1 || !channels.is_multiple_of(shifts)) {
    fail("the input {} does not fit the weights {} in {} groups and {} groups of offsets",
         x.to_text(), weights.to_text(), groups, shifts);
  }
  builder.require_equal(x.extent(1), channels, "the input's channels and the weights'");
  const Dim batch = x.extent(0);
  const Dim part = floor_div(channels, shifts);
  const Shape image = subshape(x.shape(), 2, x.rank());
  Shape positions;
  for (int i = 0; i < rank; ++i) positions.push_back(output_extent(window[i], image[i]));
  const Dim points = element_count(positions);

  // Gives [samples, points, taps, numbers].
  const auto per_tap = [&](int index, int64_t numbers) {
    const Value given = cast(call.input(index), type);
    const Shape wanted = joined({batch, Dim(shifts) * taps * numbers}, positions);
    for (int axis = 0; axis < x.rank(); ++axis) {
      builder.require_equal(
          given.extent(axis), wanted[axis],
          "an extent of the offsets or the mask, and that which the result needs");
    }
    return move_axis(reshape(given, {batch * shifts, taps, numbers, points}), -1, 1);
  };
  const Shape samples = joined({batch * shifts}, positions);
  Shape grid_shape = joined(samples, {rank});
  grid_shape[rank] = grid_shape[rank] * taps;
  const Value grid =
      deformed_grid(reshape(per_tap(2, rank), joined(samples, {taps, rank})), window, image);
  const Value planes = to_channels_last(reshape(x, joined({batch * shifts, part}, image)));
  Value columns = reshape(builder.add(GridSample{}, {planes, reshape(grid, grid_shape)}),
                          {batch * shifts, points, taps, part});
  if (call.has_input(4)) columns = columns * per_tap(4, 1);

  if (shifts > 1) columns = move_axis(reshape(columns, {batch, shifts, points, taps, part}), 1, 3);
  if (groups > 1)
    columns = move_axis(reshape(columns, {batch, points, taps, groups, weights.extent(1)}), 3, 2);
  const Shape ones(rank, 1);
  Value y = convolve(reshape(columns, joined(joined({batch}, positions), {channels * taps})),
                     reshape(to_channels_last(weights),
                             joined(joined({weights.extent(0)}, ones), {weights.extent(1) * taps})),
                     Window(rank), groups);
  if (const auto bias = call.optional_input(3)) y = y + along_axis(cast(*bias, type), -1, y.rank());
  call.set_result(cast(to_channels_first(y), call.input(0).type()));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Col2Im", 18, import_col2im},
    {"DeformConv", 19, import_deform_conv},
});

}  // namespace

OpList patch_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
