// Convolution of narrow layers on Hopper, where im2col would starve the tensor cores.
//
// A block holds all weights of its filters, and marches a tile of kTileH x kTileW outputs along the
// depth. Each input plane, with its halo, enters shared memory once. Eight neighbours along W are
// then the rows of one core matrix, so a tap is only an offset in the descriptor; a swizzle allows
// that too, as it goes by the address alone. The depth taps sit side by side in the columns: one
// pass over a plane feeds kSlots output planes, whose sums then shift by one slot.
//
// A stride along W is undone on the way in, by storing the phases of a row apart.
//
// In a grouped convolution, a block loads only the channels of its own groups. A depthwise one runs
// as groups of one step with diagonal weights, which is still faster than without tensor cores.
// Layer: OutputValue, Sum, kBlocksPerMultiprocessor, kChunkVectors, kConsumers, kFillsTiles,
// kFilters, kKeepsSquares, kKeepsStatistics, kPartialPitch, kPhaseW, kPhases, kPools, kRelays,
// kSteps, kTileH, kTileW, kVectors, dilation, first_unit, in, out, output_store, partial,
// second_unit, stride, weights, workers, x_map.
#include "conv/fragments.cuh"
#ifdef CUBOID_GATHERS
#include "conv/marching/marching_gatherer.cuh"
#else
#include "conv/marching/marching_producer.cuh"
#endif

constexpr int kPatches = Layer::kTileH * Layer::kTileW / 64 / Layer::kConsumers;  // 8 x 8, each
constexpr int kProducts = kPatches * kGroups;

// Where a consumer's patch lies in the tile, spelled so that its patches are a constant apart.
struct Patch {
  static constexpr int kAcross = Layer::kTileW / 8;
  static constexpr bool kIsEven = kPatches % kAcross == 0 || kAcross % kPatches == 0;
  int h, w;

  DEVICE Patch(u32 consumer, u32 own) {
    const u32 first = consumer * kPatches;
    h = 8 * (kIsEven ? first / kAcross + own / kAcross : (first + own) / kAcross);
    w = 8 * (kIsEven ? first % kAcross + own % kAcross : (first + own) % kAcross);
  }
};

DEVICE void multiply_plane(Layer::Sum (&sums)[kProducts][kColumns / 2], u32 plane, u32 weights,
                           int consumer) {
  constexpr int kVoxelUnits = Layer::kChunkVectors;
  constexpr int kRowStep = Layer::stride(1) * Layer::kPhaseW * kVoxelUnits;
  pin_all(sums);
  open_wgmma_group();
  UNROLL
  for (int step = 0; step < Layer::kSteps; ++step) {
    // The two halves of a step are any two units of the depth, a fixed distance apart.
    const u64 layout =
        matrix_layout(16 * Layer::second_unit(step), 16 * kRowStep, 16 * kVoxelUnits);
    UNROLL
    for (int p = 0; p < kProducts; ++p) {
      const Patch patch(consumer, p / kGroups);
      const int group = p % kGroups;
      const u32 corner = patch.h * kRowStep + patch.w * kVoxelUnits;
      const u32 a = plane + corner + group * (Layer::kVectors / kGroups) + Layer::first_unit(step);
      const u32 b = weights + group * Layer::kPhases * kPhaseUnits + step * 2 * kColumns;
      wgmma(X(), sums[p], descriptor(a, layout), descriptor(b, matrix_layout(kColumns * 16, 128)));
    }
  }
  close_wgmma_group();
}

DEVICE void store_statistics(const Layer& layer, Shared& shared, const Share& share,
                             Sums<f32> (&own)[kGroups * kFilters / 4]) {
  const int thread = thread_index();
  UNROLL
  for (int i = 0; i < kGroups * kFilters / 4; ++i) {
    UNROLL
    for (int lanes = 4; lanes < 32; lanes *= 2) own[i].add(shuffled(own[i], lanes));
    const int filter = i / kWidth * kGroupColumns + thread % 4 * kWidth + i % kWidth;
    if (thread % 32 < 4) shared.of_warp[thread / 32][filter] = own[i];
  }
  sync_threads(kConsumerThreads);
  const int first = share.filter_tile * kGroups * kFilters;
  const Index row = share.sample * layer.workers() + share.worker;
  for (int i = thread; i < smaller(kGroups * kFilters, Layer::kFilters - first);
       i += kConsumerThreads) {
    Sums<f32> total = {};
    for (const auto& warp : shared.of_warp) total.add(warp[i]);
    reinterpret_cast<Sums<f32>*>(layer.partial())[row * Layer::kPartialPitch + first + i] = total;
  }
}

// The maxima of 2 x 2 outputs. A thread's two rows are neighbours along H, and the thread 4 lanes
// on has their neighbours along W.
DEVICE void store_pooled(const Layer& layer, const FragmentOutput<kFilters / kGroupColumns>& output,
                         const Layer::Sum* sums) {
  UNROLL
  for (int group = 0; group < kFilters / kGroupColumns; ++group) {
    Layer::OutputValue results[kWidth];
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const f32 own =
          op_max(output.result(layer, sums, group, 0, i), output.result(layer, sums, group, 1, i));
      results[i] = op_max(own, shuffled(own, 4));
    }
    const Place& place = output.places[group][0];
    if (place.exists) layer.output_store<kWidth>(place.row, place.channel, results);
  }
}

// Where this thread's results of a patch go, if `is_whole`.
DEVICE RowPair rows_of(const Layer& layer, const Share& share, const Stretch& stretch, Patch patch,
                       int d, bool is_whole) {
  const int thread = u32(thread_index()) % 128;
  const int h = stretch.first[1] + (patch.h + thread / 32 * 2) * Layer::dilation(1);
  const int w = stretch.first[2] + (patch.w + thread % 32 / 4) * Layer::dilation(2);
  const Index plane = share.sample * layer.out(0) + d;
  if (Layer::kPools) {
    const Index row = (plane * (layer.out(1) / 2) + h / 2) * (layer.out(2) / 2) + w / 2;
    return {{row, row},
            {is_whole && w % 2 == 0 && w + 1 < layer.out(2) && h + 1 < layer.out(1), false}};
  }
  const Index row = (plane * layer.out(1) + h) * layer.out(2) + w;
  if (Layer::kFillsTiles) return {{row, row + layer.out(2)}, {is_whole, is_whole}};
  const bool exists = is_whole && w < layer.out(2);
  return {{row, row + Layer::dilation(1) * layer.out(2)},
          {exists && h < layer.out(1), exists && h + Layer::dilation(1) < layer.out(1)}};
}

DEVICE void consume(const Layer& layer, Shared& shared, const Share& share, int consumer) {
  const int thread = thread_index() % 128;
  const u32 planes = matrix_start(shared.planes), weights = matrix_start(shared.weights);
  Sums<f32> statistics[kGroups * kFilters / 4] = {};
  Ring ring;
  // In turn, one consumer stores while another multiplies. The first needs no one's leave.
  int turn_parity = consumer != 0;
  await_phase(&shared.has_weights, 0);
  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    Layer::Sum sums[kProducts][kColumns / 2] = {};
    NO_UNROLL
    for (int step = 0; step < stretch.count + kSlots - 1; ++step) {
      const int d = stretch.first[0] + (step - (kSlots - 1)) * Layer::dilation(0);
      const bool completes = step >= kSlots - 1 && d < layer.out(0);
      FragmentOutput<kFilters / kGroupColumns> outputs[kProducts];
      UNROLL
      for (int p = 0; p < kProducts; ++p) {
        const RowPair pair =
            rows_of(layer, share, stretch, Patch(consumer, p / kGroups), d, completes);
        outputs[p].fetch(layer, pair, (share.filter_tile * kGroups + p % kGroups) * kFilters,
                         Layer::kFilters);
      }
      NO_UNROLL
      for (int phase = 0; phase < Layer::kPhases; ++phase) {
        if (!is_within(input_at(layer, stretch, 0, step * Layer::stride(0) + phase), layer.in(0)))
          continue;
        await_phase(&shared.full[ring.stage], ring.parity);
        if (Layer::kConsumers > 1) await_phase(&shared.turn[consumer], turn_parity ^= 1);
        multiply_plane(sums, planes + ring.stage * kStageUnits, weights + phase * kPhaseUnits,
                       consumer);
        if (Layer::kConsumers > 1 && thread % 32 == 0)
          arrive(&shared.turn[(consumer + 1) % Layer::kConsumers]);
        await_wgmma_groups<0>();
        pin_all(sums);
        if (thread % 32 == 0) arrive(&shared.empty[ring.stage]);
        ring.advance();
      }
      UNROLL
      for (int p = 0; p < kProducts; ++p) {
        if constexpr (Layer::kPools) {
          store_pooled(layer, outputs[p], sums[p]);
        } else {
          outputs[p].store(layer, sums[p], [&](int filter, f32 value) {
            Sums<f32>& kept = statistics[p % kGroups * kFilters / 4 + filter];
            if (Layer::kKeepsStatistics) kept.plain += value;
            if (Layer::kKeepsSquares) kept.squares += value * value;
          });
        }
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
    for (u64& turn : shared.turn) init_barrier(&turn, 4);
    for (int relay = 0; relay < Layer::kRelays; ++relay) init_barrier(&shared.relayed[relay], 1);
    init_barrier(&shared.has_weights, 1);
    if (kUsesCopyEngine || Layer::kRelays > 0) prefetch_map(layer.x_map());
    publish_shared_writes();
    constexpr int kBytes = sizeof(shared.weights);
    arrive_expecting(&shared.has_weights, kBytes);
    bulk_copy(shared.weights, layer.weights() + i64(share.filter_tile) * (kBytes / sizeof(X)),
              kBytes, &shared.has_weights);
  }
  sync_block();
  await_earlier_kernels();
  if (warpgroup >= Layer::kConsumers) {
    become_producer();
    if (kUsesCopyEngine && thread_index() != kConsumerThreads) return;
    produce(layer, shared, share, warpgroup - Layer::kConsumers);
  } else {
    become_consumer();
    consume(layer, shared, share, warpgroup);
  }
}
