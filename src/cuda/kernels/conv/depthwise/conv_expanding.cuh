// A pointwise convolution, its epilogue, and the depthwise convolution after it, as in an inverted
// bottleneck. The wide tensor between them exists only in registers.
//
// A block marches a tile along the depth, and each of its warps has 16 of the wide channels. They
// are the rows of mma.sync, and voxels its columns. A tile is four patches below each other, and
// the columns are dealt out so that a thread gets every input under one patch, for two channels.
// Layer: OutputFixed, OutputValue, OutputVarying, X, kBlocksPerMultiprocessor, kChannels,
// kFilterTiles, kFilters, kKeepsSquares, kKeepsStatistics, kLineUnits, kPadAfter, kPadBefore,
// kPartialPitch, kPatchH, kPatchW, kSharedBytes, kSkewUnits, kStages, kSteps, kTaps, kWholeLines,
// between_OfKeys, between_OfQueries, between_of_keys, between_of_queries, between_value,
// expanding_weights, in, out, output_fixed, output_store, output_value, output_varying, pad,
// partial, run, size, start_of_keys, start_of_queries, start_value, stride, tiles, weights, x,
// x_pitch.
#include "conv/fragments.cuh"

typedef Layer::X X;
constexpr int kUnitLanes = 16 / sizeof(X), kSteps = Layer::kSteps, kVoxelUnits = 2 * kSteps;
constexpr int kH = Layer::kPatchH, kW = Layer::kPatchW, kSlots = Layer::size(0);
constexpr int kPatchStep = kH * Layer::stride(1);  // in lines of the input
constexpr int kPatchLines = kPatchStep - Layer::stride(1) + Layer::size(1);
constexpr int kPairs = (kPatchLines + 1) / 2;  // of lines, which one mma.sync gives a thread
constexpr int kHaloH = 3 * kPatchStep + kPatchLines;
constexpr int kHaloW = (kW - 1) * Layer::stride(2) + Layer::size(2);
constexpr int kStages = Layer::kStages;

// The skew spreads the lines that load together over all banks.
DEVICE constexpr int line_start(u32 h) {
  return h * Layer::kLineUnits + h / kPatchStep * Layer::kSkewUnits;
}
constexpr int kStageUnits = line_start(3 * kPatchStep + 2 * kPairs);
static_assert(kStages * kStageUnits * sizeof(Unit) <= Layer::kSharedBytes,
              "The planes must fit the launch's shared memory.");
static_assert(kWidth == 2 && kPatchStep % 2 == 0 && Layer::stride(0) == 1,
              "A thread must have two channels and whole pairs of lines, of every plane.");

struct Column {
  Index sample;
  int first[3];   // output
  int corner[3];  // input
};

// A thread copies the same units of every line. The lines of padding are masked later, so they may
// stay as they are.
DEVICE void start_plane(const Layer& layer, const Column& column, int d, Unit* plane) {
  const int begin = larger(-column.corner[1], 0),
            end = smaller(layer.in(1) - column.corner[1], kHaloH);
  const Index line = (column.sample * layer.in(0) + d) * layer.in(1) + column.corner[1] + begin;
  NO_UNROLL
  for (u32 unit = thread_index(); unit < kHaloW * kVoxelUnits; unit += Layer::kThreads) {
    const int w = column.corner[2] + unit / kVoxelUnits, channel = unit % kVoxelUnits * kUnitLanes;
    if (!is_within(w, layer.in(2))) continue;
    const int count = larger(smaller(kUnitLanes, Layer::kChannels - channel), 0);
    const X* source =
        layer.x() + ((line * layer.in(2) + w) * layer.x_pitch() + (count > 0 ? channel : 0));
    NO_UNROLL
    for (int h = begin; h < end; ++h, source += layer.in(2) * layer.x_pitch())
      start_copy(plane + line_start(h) + unit, source, count * sizeof(X));
  }
}

struct Filters {
  u32 expanding[kSteps][4];
  Vector<f32, 2> taps[Layer::kTaps];
  f32 start[4];  // of the pointwise sums
  Layer::between_OfQueries<2> of_all;
  Layer::between_OfKeys<2> of_channels;

  DEVICE void load(const Layer& layer, int channel) {
    const u32* words = reinterpret_cast<const u32*>(layer.expanding_weights()) +
                       channel * kVoxelUnits * 4 + thread_index() % 4;
    UNROLL
    for (int i = 0; i < 4 * kSteps; ++i)
      expanding[i / 4][i % 4] = words[(i % 2 * kVoxelUnits + i / 2) * 4];
    UNROLL
    for (int tap = 0; tap < Layer::kTaps; ++tap)
      taps[tap] = load_vector<2>(layer.weights() + (channel * Layer::kTaps + 2 * tap));
  }
  DEVICE void load_operands(const Layer& layer, int channel) {
    const auto one = layer.start_of_queries<2>(0, channel);
    const auto each = layer.start_of_keys<2>(0, channel);
    UNROLL
    for (int c = 0; c < 2; ++c) {
      start[2 * c] = layer.start_value(0.0f, one, each, {}, c);
      // The same, but a copy that the compiler could see through would be made for each product.
      start[2 * c + 1] = shuffled(start[2 * c], 1);
    }
    of_all = layer.between_of_queries<2>(0, channel);
    of_channels = layer.between_of_keys<2>(0, channel);
  }

  // [channel][line of the pair]. `own` is this lane's row of the matrices of the first two steps.
  DEVICE void expand(const Unit* own, f32 (&values)[4]) const {
    UNROLL
    for (int i = 0; i < 4; ++i) values[i] = start[i];
    UNROLL
    for (int first = 0; first < kSteps; first += 2) {
      u32 words[4] = {};
      if (first + 1 < kSteps) {
        load_matrices<4>(words, own + 2 * first);
      } else {
        load_matrices<2>(words, own + 2 * first);
      }
      round_operands(X(), words);
      UNROLL
      for (int step = first; step < smaller(first + 2, kSteps); ++step) {
        const u32* a = expanding[step];
        mma(X(), values, a[0], a[1], a[2], a[3], words[step % 2 * 2], words[step % 2 * 2 + 1]);
      }
    }
  }
};

typedef f32 PatchSums[kSlots][kH][kW][2];

DEVICE void shift_slots(PatchSums& sums) {
  f32* flat = sums[0][0][0];
  UNROLL
  for (int i = 0; i < kSlots * kH * kW * 2; ++i)
    flat[i] = i < (kSlots - 1) * kH * kW * 2 ? flat[i + kH * kW * 2] : 0;
}

// To every output whose window holds the input at this line and position of the patch.
DEVICE void spread(PatchSums& sums, const Filters& filters, int line, int w, int c, f32 value) {
  UNROLL
  for (int i = 0; i < Layer::kTaps; ++i) {
    const int slot = i / (Layer::size(1) * Layer::size(2)),
              tap = i % (Layer::size(1) * Layer::size(2));
    const int down = line - tap / Layer::size(2), across = w - tap % Layer::size(2);
    if (down < 0 || down % Layer::stride(1) != 0 || down / Layer::stride(1) >= kH) continue;
    if (across < 0 || across % Layer::stride(2) != 0 || across / Layer::stride(2) >= kW) continue;
    sums[slot][down / Layer::stride(1)][across / Layer::stride(2)][c] +=
        value * filters.taps[(kSlots - 1 - slot) * Layer::size(1) * Layer::size(2) + tap][c];
  }
}

DEVICE void add_plane(const Layer& layer, const Column& column, const Filters& filters,
                      const Unit* plane, PatchSums& sums) {
  const u32 lane = u32(thread_index()) % 32;
  const Unit* own =
      plane + lane % 8 / 2 * line_start(kPatchStep) + lane % 2 * Layer::kLineUnits + lane / 8;
  const int first_line = column.corner[1] + lane % 4 * kPatchStep;
  UNROLL
  for (int w = 0; w < kHaloW; ++w) {
    // Whole patches meet padding only at their own ends.
    const bool is_inner =
        Layer::kWholeLines && w >= Layer::kPadBefore && w < kHaloW - Layer::kPadAfter;
    const bool has_w = is_inner || is_within(column.corner[2] + w, layer.in(2));
    UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      f32 values[4];
      filters.expand(own + line_start(2 * pair) + w * kVoxelUnits, values);
      UNROLL
      for (int i = 0; i < 4; ++i) {
        const int line = 2 * pair + i % 2, c = i / 2;
        const f32 value =
            layer.between_value(values[i], filters.of_all, filters.of_channels, {}, c);
        spread(sums, filters, line, w, c,
               has_w && is_within(first_line + line, layer.in(1)) ? value : 0);
      }
    }
  }
}

DEVICE void store_patch(const Layer& layer, const Column& column, int d, int channel, bool exists,
                        const Layer::OutputFixed<2>& fixed, const PatchSums& sums,
                        Sums<f32> (&statistics)[2]) {
  UNROLL
  for (int line = 0; line < kH; ++line) {
    const int h = column.first[1] + u32(thread_index()) % 4 * kH + line;
    const Index first_row =
        ((column.sample * layer.out(0) + d) * layer.out(1) + h) * layer.out(2) + column.first[2];
    UNROLL
    for (int w = 0; w < kW; ++w) {
      const bool is_stored =
          exists && h < layer.out(1) && (Layer::kWholeLines || column.first[2] + w < layer.out(2));
      Layer::OutputVarying<2> varying = {};
      if (is_stored) varying = layer.output_varying<2>(first_row + w, channel);
      Layer::OutputValue results[2];
      UNROLL
      for (int c = 0; c < 2; ++c) {
        results[c] = layer.output_value(sums[0][line][w][c], fixed, varying, c);
        if (Layer::kKeepsStatistics && is_stored) statistics[c].plain += results[c];
        if (Layer::kKeepsSquares && is_stored) statistics[c].squares += results[c] * results[c];
      }
      if (is_stored) layer.output_store<2>(first_row + w, channel, results);
    }
  }
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Unit* planes = reinterpret_cast<Unit*>(shared_memory());
  int index = block_index();
  const int warp_channel =
      (take(index, Layer::kFilterTiles) * Layer::kThreads + thread_index()) / 32 * 16;
  const int channel = warp_channel + u32(thread_index()) % 32 / 4 * 2;
  const bool has_channel = channel < Layer::kFilters;
  const Index partial_row = index;
  Column column;
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    column.first[axis] = take(index, layer.tiles(axis)) * (axis == 0   ? layer.run()
                                                           : axis == 1 ? 4 * kH
                                                                       : kW);
    column.corner[axis] = column.first[axis] * Layer::stride(axis) - layer.pad(axis);
  }
  column.sample = index;
  Filters filters;
  filters.load(layer, channel);
  await_earlier_kernels();

  // Input planes, of which each completes an output plane. Those from `end` on are padding.
  const int begin = larger(column.corner[0], 0);
  const int last =
      column.corner[0] + smaller(layer.run(), layer.out(0) - column.first[0]) + kSlots - 1;
  const int end = smaller(last, layer.in(0));
  const auto start = [&](int d) {
    if (d < end) start_plane(layer, column, d, planes + u32(d) % kStages * kStageUnits);
    close_copy_group();
  };
  NO_UNROLL
  for (int d = begin; d < begin + kStages - 1; ++d) start(d);
  filters.load_operands(layer, has_channel ? channel : 0);
  const auto fixed = layer.output_fixed<2>(0, has_channel ? channel : 0);
  PatchSums sums = {};
  Sums<f32> statistics[2] = {};
  const auto complete = [&](int d) {
    const int out = d + layer.pad(0) - (kSlots - 1);
    store_patch(layer, column, out, channel, has_channel && out >= column.first[0], fixed, sums,
                statistics);
    shift_slots(sums);
  };
  // Without a branch in the loop, the first product of each sum can do the shifting.
  NO_UNROLL
  for (int d = begin; d < end; ++d) {
    await_copy_groups<kStages - 2>();
    sync_block();
    start(d + kStages - 1);
    add_plane(layer, column, filters, planes + u32(d) % kStages * kStageUnits, sums);
    complete(d);
  }
  NO_UNROLL
  for (int d = end; d < last; ++d) complete(d);
  if (!Layer::kKeepsStatistics) return;
  UNROLL
  for (int c = 0; c < 2; ++c) {
    statistics[c].add(shuffled(statistics[c], 1));
    statistics[c].add(shuffled(statistics[c], 2));
    if (has_channel && thread_index() % 4 == 0)
      reinterpret_cast<Sums<f32>*>(
          layer.partial())[partial_row * Layer::kPartialPitch + channel + c] = statistics[c];
  }
}
