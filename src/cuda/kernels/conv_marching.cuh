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
// Loads into registers stall their warp, so such producers take turns at the planes.
constexpr int kTeams = Layer::kHasPrologue ? kProducerThreads / 128 : 1;
constexpr int kTeamThreads = kProducerThreads / kTeams;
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

// A producer thread's part of a plane: one vector of channels, of every kRound-th voxel.
struct PlaneLoader {
  static constexpr int kRound = kTeamThreads / Layer::kVectors;
  static constexpr int kVoxels = Layer::kHaloH * Layer::kHaloW;
  static constexpr int kLoads = (kVoxels + kRound - 1) / kRound;
  static_assert(kLoads <= 32, "a bit for each load");

  u32 thread = u32(thread_index()) % kTeamThreads;
  int vector = thread % Layer::kVectors;
  int count = Layer::kRagged ? smaller(8, Layer::kChannels - 8 * vector) : 8;
  u32 offsets[kLoads];
  u32 is_inside;

  DEVICE u32 voxel_of(int load) const { return load * kRound + thread / Layer::kVectors; }
  DEVICE bool is_mine(int load) const {
    return (kTeamThreads % Layer::kVectors == 0 || thread < kRound * Layer::kVectors) &&
           ((load + 1) * kRound <= kVoxels || voxel_of(load) < kVoxels);
  }
  DEVICE Unit* target_of(Unit* plane, int load) const {
    const u32 voxel = voxel_of(load), w = voxel % Layer::kHaloW;
    const u32 unit = Layer::stride(2) == 1
                         ? voxel
                         : voxel / Layer::kHaloW * Layer::kRowUnits +
                               w % Layer::stride(2) * Layer::kPhaseW + w / Layer::stride(2);
    return plane + vector * Layer::kVectorUnits + unit;
  }

  DEVICE void aim(const Layer& layer, const Stretch& stretch) {
    is_inside = 0;
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const int h = input_at(layer, stretch, 1, voxel_of(i) / Layer::kHaloW);
      const int w = input_at(layer, stretch, 2, voxel_of(i) % Layer::kHaloW);
      const bool inside = is_mine(i) && is_within(h, layer.in(1)) && is_within(w, layer.in(2));
      offsets[i] = inside ? (h * layer.in(2) + w) * int(layer.x_pitch()) : 0;
      is_inside |= u32(inside) << i;
    }
  }

  DEVICE void copy(const Half* source, Shared& shared, const Ring& ring) const {
    await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (!is_mine(i)) continue;
      start_copy(target_of(shared.planes[ring.stage], i), source + offsets[i],
                 is_inside >> i & 1 ? 2 * count : 0);
    }
    arrive_after_copies(&shared.full[ring.stage]);
  }

  // Through registers, so that the prologue applies once per element and the border stays zero.
  DEVICE void transform(const Layer& layer, const Layer::InputFixed<8>& fixed, const Half* source,
                        Shared& shared, const Ring& ring) const {
    UNROLL
    for (int first = 0; first < kLoads; first += Layer::kLoadsTogether) {
      Unit units[Layer::kLoadsTogether];
      UNROLL
      for (int i = first; i < smaller(first + Layer::kLoadsTogether, kLoads); ++i)
        units[i - first] = *reinterpret_cast<const Unit*>(source + offsets[i]);
      if (first == 0) await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
      UNROLL
      for (int i = first; i < smaller(first + Layer::kLoadsTogether, kLoads); ++i) {
        Unit* target = target_of(shared.planes[ring.stage], i);
        const Unit result = with_prologue(layer, units[i - first], fixed, count);
        if (is_inside >> i & 1) {
          *target = result;
        } else if (is_mine(i)) {
          *target = Unit{};
        }
      }
    }
    publish_shared_writes();
    arrive(&shared.full[ring.stage]);
  }
};

DEVICE void produce(const Layer& layer, Shared& shared, const Share& share, int team) {
  PlaneLoader loader;
  const Index plane_size = Index(layer.in(1)) * layer.in(2) * layer.x_pitch();
  const Half* x = layer.x() + share.sample * layer.in(0) * plane_size + 8 * loader.vector;
  const auto fixed = layer.input_fixed<8>(share.sample * layer.voxels(), 8 * loader.vector);
  Ring ring;
  u32 turn = 0;
  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    loader.aim(layer, stretch);
    NO_UNROLL
    for (int plane = 0; plane < (stretch.count + kSlots - 1) * Layer::kPhases; ++plane) {
      const int d = input_at(layer, stretch, 0,
                             plane / Layer::kPhases * Layer::stride(0) + plane % Layer::kPhases);
      if (!is_within(d, layer.in(0))) continue;
      if constexpr (!Layer::kHasPrologue) {
        loader.copy(x + d * plane_size, shared, ring);
      } else if (kTeams == 1 || turn++ % kTeams == team) {
        loader.transform(layer, fixed, x + d * plane_size, shared, ring);
      }
      ring.advance();
    }
  }
  close_copy_group();
  await_copy_groups<0>();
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
      init_barrier(&shared.full[stage], kTeamThreads);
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
    produce(layer, shared, share, warpgroup - Layer::kConsumers);
  } else {
    become_consumer();
    consume(layer, shared, share, warpgroup);
  }
}
