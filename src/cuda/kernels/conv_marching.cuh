// Convolution of narrow layers on Hopper, where im2col would starve the tensor cores.
//
// A block holds all weights of its filters, and marches a tile of kTileH x kTileW outputs along the
// depth. Each input plane, with its halo, enters shared memory once, as [8 channels][voxel]. Eight
// neighbours along W are then one core matrix, so a tap is only an offset in the descriptor. The
// depth taps sit side by side in the columns: one pass over a plane feeds kSlots output planes,
// whose sums then shift by one slot.
//
// A stride along W is undone on the way in, by storing the phases of a row apart. A dilated axis is
// walked as separate lattices. The columns of all tiles form one line, cut evenly among the blocks.
#include "fragments.cuh"
#include "hopper.cuh"
#include "prologue.cuh"

typedef Layer::Half Half;
constexpr int kConsumerThreads = 128 * Layer::kConsumers;
constexpr int kProducerThreads = Layer::kThreads - kConsumerThreads;
constexpr int kFilters = Layer::kBlockFilters, kSlots = Layer::kSlots, kColumns = kSlots * kFilters;
constexpr int kPatches = Layer::kTileH * Layer::kTileW / 64 / Layer::kConsumers;  // 8 x 8, each
constexpr int kStages = Layer::kStages, kStageUnits = Layer::kVectors * Layer::kVectorUnits;
constexpr int kPhaseUnits = Layer::kSteps * 2 * kColumns;  // of weights

struct Shared {
  Unit weights[Layer::kPhases * kPhaseUnits];
  Unit planes[kStages][kStageUnits];
  Sums<f32> of_warp[kConsumerThreads / 32][kFilters];
  u64 full[kStages];
  u64 empty[kStages];
  u64 has_weights;
};

struct Share {
  int filter_tile;
  int worker;
  Index sample;
  Index begin;
  Index end;
};

DEVICE Share share_of_block(const Layer& layer) {
  Share share;
  int rest = block_index();
  share.filter_tile = take(rest, Layer::kFilterTiles);
  share.worker = take(rest, layer.workers());
  share.sample = rest;
  share.begin = Index(i64(share.worker) * layer.line() / layer.workers());
  share.end = Index(i64(share.worker + 1) * layer.line() / layer.workers());
  return share;
}

// A stretch of one column.
struct Stretch {
  int first[3];  // its first output
  int count;     // of output planes
};

DEVICE Stretch stretch_at(const Layer& layer, Index at, Index end) {
  Stretch stretch;
  Index rest = at;
  const int plane = take(rest, layer.tiles(0));
  stretch.count = int(smaller<Index>(layer.tiles(0) - plane, end - at));
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    const int lattice = take(rest, Layer::dilation(axis));
    const int within =
        axis == 0 ? plane
                  : take(rest, layer.tiles(axis)) * (axis == 1 ? Layer::kTileH : Layer::kTileW);
    stretch.first[axis] = within * Layer::dilation(axis) + lattice;
  }
  return stretch;
}

// The input position `steps` into the halo. An axis has a stride or a dilation, never both.
DEVICE int input_at(const Layer& layer, const Stretch& stretch, int axis, int steps) {
  return stretch.first[axis] * Layer::stride(axis) + steps * Layer::dilation(axis) -
         layer.pad(axis);
}

DEVICE void produce(const Layer& layer, Shared& shared, const Share& share) {
  constexpr int kVoxelsPerRound = kProducerThreads / Layer::kVectors;
  constexpr int kHaloVoxels = Layer::kHaloH * Layer::kHaloW;
  constexpr int kLoads = (kHaloVoxels + kVoxelsPerRound - 1) / kVoxelsPerRound;
  constexpr int kAhead = kStages - 2;  // planes in flight while an earlier one gets its prologue
  static_assert(kLoads <= 32, "a bit for each load");
  const int thread = thread_index() - kConsumerThreads;
  const int vector = thread % Layer::kVectors, channel = 8 * vector;
  const int count = Layer::kRagged ? smaller(8, Layer::kChannels - channel) : 8;
  const auto voxel_of = [&](int load) { return load * kVoxelsPerRound + thread / Layer::kVectors; };
  const auto is_mine = [&](int load) {
    return thread < kVoxelsPerRound * Layer::kVectors &&
           ((load + 1) * kVoxelsPerRound <= kHaloVoxels || voxel_of(load) < kHaloVoxels);
  };
  const auto target_of = [&](int stage, int load) {
    const int voxel = voxel_of(load), w = voxel % Layer::kHaloW;
    const int unit = Layer::stride(2) == 1
                         ? voxel
                         : voxel / Layer::kHaloW * Layer::kRowUnits +
                               w % Layer::stride(2) * Layer::kPhaseW + w / Layer::stride(2);
    return &shared.planes[stage][vector * Layer::kVectorUnits + unit];
  };

  const Index plane_size = Index(layer.in(1)) * layer.in(2) * layer.x_pitch();
  const Half* x = layer.x() + share.sample * layer.in(0) * plane_size + channel;
  const auto fixed = layer.input_fixed<8>(share.sample * layer.voxels(), channel);
  Ring ring, published;
  u32 pending[kAhead + 1] = {};  // per plane in flight, newest first: which loads are not padding
  int in_flight = 0;
  const auto publish = [&](u32 loaded) {
    constexpr int kTogether = 4;
    UNROLL
    for (int first = 0; first < kLoads; first += kTogether) {
      Unit units[kTogether];
      UNROLL
      for (int i = first; i < smaller(first + kTogether, kLoads); ++i) {
        if (loaded >> i & 1) units[i - first] = *target_of(published.stage, i);
      }
      UNROLL
      for (int i = first; i < smaller(first + kTogether, kLoads); ++i) {
        const Unit result = with_prologue(layer, units[i - first], fixed, count);
        if (loaded >> i & 1) *target_of(published.stage, i) = result;
      }
    }
    publish_shared_writes();
    arrive(&shared.full[published.stage]);
    published.advance();
  };

  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    int offsets[kLoads];
    u32 loaded = 0;
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const int h = input_at(layer, stretch, 1, voxel_of(i) / Layer::kHaloW);
      const int w = input_at(layer, stretch, 2, voxel_of(i) % Layer::kHaloW);
      const bool inside = is_mine(i) && is_within(h, layer.in(1)) && is_within(w, layer.in(2));
      offsets[i] = inside ? (h * layer.in(2) + w) * int(layer.x_pitch()) : 0;
      loaded |= u32(inside) << i;
    }
    NO_UNROLL
    for (int plane = 0; plane < (stretch.count + kSlots - 1) * Layer::kPhases; ++plane) {
      const int d = input_at(layer, stretch, 0,
                             plane / Layer::kPhases * Layer::stride(0) + plane % Layer::kPhases);
      if (!is_within(d, layer.in(0))) continue;
      const Half* source = x + d * plane_size;
      await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
      UNROLL
      for (int i = 0; i < kLoads; ++i) {
        if (is_mine(i))
          start_copy(target_of(ring.stage, i), source + offsets[i],
                     loaded >> i & 1 ? 2 * count : 0);
      }
      if constexpr (Layer::kHasPrologue) {
        close_copy_group();
        UNROLL
        for (int i = kAhead; i > 0; --i) pending[i] = pending[i - 1];
        pending[0] = loaded;
        if (in_flight == kAhead) {
          await_copy_groups<kAhead>();
          publish(pending[kAhead]);
        } else {
          ++in_flight;
        }
      } else {
        arrive_after_copies(&shared.full[ring.stage]);
      }
      ring.advance();
    }
  }
  close_copy_group();
  await_copy_groups<0>();
  NO_UNROLL
  for (; in_flight > 0; --in_flight) {
    u32 loaded = 0;
    UNROLL
    for (int i = 0; i < kAhead; ++i) loaded = i == in_flight - 1 ? pending[i] : loaded;
    publish(loaded);
  }
}

DEVICE void multiply_plane(f32 (&sums)[kPatches][kColumns / 2], u32 plane, u32 weights,
                           int consumer) {
  constexpr int kRowStep = Layer::stride(1) * Layer::kRowUnits, kAcross = Layer::kTileW / 8;
  pin_all(sums);
  open_wgmma_group();
  UNROLL
  for (int step = 0; step < Layer::kSteps; ++step) {
    // The two halves of a step are any two units of the depth, a fixed distance apart.
    const u64 layout = matrix_layout(16 * Layer::second_unit(step), 16 * kRowStep);
    const u64 b = descriptor(weights + step * 2 * kColumns, matrix_layout(kColumns * 16, 128));
    UNROLL
    for (int p = 0; p < kPatches; ++p) {
      const int patch = consumer * kPatches + p;
      const u32 corner = patch / kAcross * 8 * kRowStep + patch % kAcross * 8;
      wgmma(Half(), sums[p], descriptor(plane + corner + Layer::first_unit(step), layout), b);
    }
  }
  close_wgmma_group();
}

DEVICE void store_statistics(const Layer& layer, Shared& shared, const Share& share,
                             Sums<f32> (&own)[kFilters / 4]) {
  const int thread = thread_index();
  UNROLL
  for (int i = 0; i < kFilters / 4; ++i) {
    UNROLL
    for (int lanes = 4; lanes < 32; lanes *= 2) own[i].add(shuffled(own[i], lanes));
    const int filter = i / kWidth * kGroupColumns + thread % 4 * kWidth + i % kWidth;
    if (thread % 32 < 4) shared.of_warp[thread / 32][filter] = own[i];
  }
  sync_threads(kConsumerThreads);
  const int filter = share.filter_tile * kFilters + thread;
  if (thread >= kFilters || filter >= Layer::kFilters) return;
  Sums<f32> total = {};
  for (const auto& warp : shared.of_warp) total.add(warp[thread]);
  const Index row = share.sample * layer.workers() + share.worker;
  reinterpret_cast<Sums<f32>*>(layer.partial())[row * Layer::kPartialPitch + filter] = total;
}

DEVICE void consume(const Layer& layer, Shared& shared, const Share& share, int consumer) {
  const int thread = thread_index() % 128;
  const u32 planes = matrix_start(shared.planes), weights = matrix_start(shared.weights);
  Sums<f32> statistics[kFilters / 4] = {};
  Ring ring;
  await_phase(&shared.has_weights, 0);
  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    f32 sums[kPatches][kColumns / 2] = {};
    NO_UNROLL
    for (int step = 0; step < stretch.count + kSlots - 1; ++step) {
      const int d = stretch.first[0] + (step - (kSlots - 1)) * Layer::dilation(0);
      const bool completes = step >= kSlots - 1 && d < layer.out(0);
      FragmentOutput<kFilters / kGroupColumns> outputs[kPatches];
      UNROLL
      for (int p = 0; p < kPatches; ++p) {
        const int patch = consumer * kPatches + p, across = Layer::kTileW / 8;
        const int h =
            stretch.first[1] + (patch / across * 8 + thread / 32 * 2) * Layer::dilation(1);
        const int w =
            stretch.first[2] + (patch % across * 8 + thread % 32 / 4) * Layer::dilation(2);
        const Index row = ((share.sample * layer.out(0) + d) * layer.out(1) + h) * layer.out(2) + w;
        const bool exists = completes && w < layer.out(2);
        const RowPair pair = {
            {row, row + Layer::dilation(1) * layer.out(2)},
            {exists && h < layer.out(1), exists && h + Layer::dilation(1) < layer.out(1)}};
        outputs[p].fetch(layer, pair, share.filter_tile * kFilters, Layer::kFilters);
      }
      NO_UNROLL
      for (int phase = 0; phase < Layer::kPhases; ++phase) {
        if (!is_within(input_at(layer, stretch, 0, step * Layer::stride(0) + phase), layer.in(0)))
          continue;
        await_phase(&shared.full[ring.stage], ring.parity);
        multiply_plane(sums, planes + ring.stage * kStageUnits, weights + phase * kPhaseUnits,
                       consumer);
        await_wgmma_groups<0>();
        pin_all(sums);
        if (thread % 32 == 0) arrive(&shared.empty[ring.stage]);
        ring.advance();
      }
      UNROLL
      for (int p = 0; p < kPatches; ++p) {
        outputs[p].store(layer, sums[p], [&](int filter, f32 value) {
          if (Layer::kKeepsStatistics) statistics[filter].add(value);
        });
        UNROLL
        for (int i = 0; i < kColumns / 2; ++i)
          sums[p][i] = i < (kColumns - kFilters) / 2 ? sums[p][i + kFilters / 2] : 0;
      }
    }
  }
  if constexpr (Layer::kKeepsStatistics) store_statistics(layer, shared, share, statistics);
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int warpgroup = warp_uniform(thread_index() / 128);
  const Share share = share_of_block(layer);
  if (thread_index() == 0) {
    for (int stage = 0; stage < kStages; ++stage) {
      init_barrier(&shared.full[stage], kProducerThreads);
      init_barrier(&shared.empty[stage], kConsumerThreads / 32);
    }
    init_barrier(&shared.has_weights, 1);
    publish_shared_writes();
    constexpr int kBytes = sizeof(shared.weights);
    arrive_expecting(&shared.has_weights, kBytes);
    bulk_copy(shared.weights, layer.weights() + i64(share.filter_tile) * (kBytes / 2), kBytes,
              &shared.has_weights);
  }
  sync_block();
  await_earlier_kernels();
  if (warpgroup >= Layer::kConsumers) {
    become_producer();
    produce(layer, shared, share);
  } else {
    become_consumer();
    consume(layer, shared, share, warpgroup);
  }
}
