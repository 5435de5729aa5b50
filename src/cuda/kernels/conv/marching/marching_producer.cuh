#pragma once

// Brings the marching convolution's planes into shared memory: by the copy engine, by asynchronous
// copies where a voxel is too narrow for that, or through registers for a prologue or to round to
// TF32. With kRelays, the copy engine first brings the planes near for those registers.
// Layer: InputFixed, in, input_fixed, kChannels, kChunkVectors, kGrouped, kHaloH, kHaloW,
// kLoadsTogether, kPassesRegisters, kPhaseW, kPrefetches, kRagged, kRelays, kSharedBytes,
// kSheetUnits, kSideBySide, kVectors, stride, voxels, x, x_map, x_pitch.
#include "conv/fragments.cuh"
#include "conv/marching/marching_tiles.cuh"
#include "conv/parts.cuh"
#include "conv/prologue.cuh"

constexpr bool kUsesCopyEngine = Layer::kChunkVectors > 1;
constexpr int kProducerThreads = Layer::kThreads - kConsumerThreads;
// Loads from memory into registers stall their warp, so such producers take turns at the planes.
constexpr int kTeams = Layer::kPassesRegisters && Layer::kRelays == 0 ? kProducerThreads / 128 : 1;
constexpr int kTeamThreads = kUsesCopyEngine ? 1 : kProducerThreads / kTeams;

DEVICE void copy_sheets(const Layer& layer, const Share& share, const Stretch& stretch, int d,
                        Shared& shared, const Ring& ring) {
  const int first_vector = Layer::kGrouped ? share.filter_tile * Layer::kVectors : 0;
  // Of parts that lie side by side, each is a chunk.
  const TensorMap* map = Layer::kSideBySide ? layer.x_map() : map_of_plane(layer, d);
  await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
  arrive_expecting(&shared.full[ring.stage],
                   kSheets * Layer::kHaloH * Layer::kPhaseW * Layer::kChunkVectors * 16);
  UNROLL
  for (int sheet = 0; sheet < kSheets; ++sheet) {
    const int corner[3] = {d, input_at(layer, stretch, 1, 0),
                           input_at(layer, stretch, 2, sheet % Layer::stride(2))};
    const int chunk = sheet / Layer::stride(2), part = Layer::kSideBySide ? chunk : 0;
    copy_voxels(&shared.planes[ring.stage][sheet * Layer::kSheetUnits], map + part,
                &shared.full[ring.stage],
                (first_vector + (chunk - part) * Layer::kChunkVectors) * kMapLanes, share.sample,
                corner);
  }
}

// A producer thread's part of a plane: one vector of channels, of every kRound-th voxel.
struct PlaneLoader {
  static constexpr int kVectors = (Layer::kChannels + kSourceLanes - 1) / kSourceLanes;
  static constexpr int kRound = larger(kTeamThreads / kVectors, 1);
  static constexpr int kVoxels = Layer::kHaloH * Layer::kHaloW;
  static constexpr int kLoads = kUsesCopyEngine ? 1 : (kVoxels + kRound - 1) / kRound;
  static_assert(kLoads <= 32, "A thread has a bit for each load, so at most 32.");

  u32 thread = u32(thread_index()) % kTeamThreads;
  int vector = thread % kVectors;
  int count = Layer::kRagged ? smaller(kSourceLanes, Layer::kChannels - kSourceLanes * vector)
                             : kSourceLanes;
  u32 offsets_bytes[kLoads];
  u32 is_inside;

  DEVICE u32 voxel_of(int load) const { return load * kRound + thread / kVectors; }
  DEVICE bool is_mine(int load) const {
    return (kTeamThreads % kVectors == 0 || thread < kRound * kVectors) &&
           ((load + 1) * kRound <= kVoxels || voxel_of(load) < kVoxels);
  }
  DEVICE const Unit* source_of(const Source* plane, int load) const {
    return reinterpret_cast<const Unit*>(reinterpret_cast<const u8*>(plane) + offsets_bytes[load]);
  }
  DEVICE Part* target_of(Unit* plane, int load) const {
    const u32 voxel = voxel_of(load), w = voxel % Layer::kHaloW;
    const u32 sheet = u32(vector) / kParts * Layer::stride(2) + w % Layer::stride(2);
    const u32 unit = Layer::stride(2) == 1
                         ? voxel
                         : voxel / Layer::kHaloW * Layer::kPhaseW + w / Layer::stride(2);
    return Part::in(plane + sheet * Layer::kSheetUnits + unit, vector);
  }

  DEVICE void aim(const Layer& layer, const Stretch& stretch) {
    is_inside = 0;
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const int h = input_at(layer, stretch, 1, voxel_of(i) / Layer::kHaloW);
      const int w = input_at(layer, stretch, 2, voxel_of(i) % Layer::kHaloW);
      const bool inside = is_mine(i) && is_within(h, layer.in(1)) && is_within(w, layer.in(2));
      offsets_bytes[i] =
          inside ? u32((h * layer.in(2) + w) * int(layer.x_pitch())) * u32(sizeof(Source)) : 0;
      is_inside |= u32(inside) << i;
    }
  }

  DEVICE void copy(const Source* source, Shared& shared, const Ring& ring) const {
    await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (!is_mine(i)) continue;
      start_copy(target_of(shared.planes[ring.stage], i), source_of(source, i),
                 is_inside >> i & 1 ? int(sizeof(Source)) * count : 0);
    }
    arrive_after_copies(&shared.full[ring.stage]);
  }

  DEVICE void prefetch(const Source* source) const {
    UNROLL
    for (int i = 0; i < kLoads; ++i) prefetch_line_to_l2(source_of(source, i));
  }

  // Through registers, so that the prologue applies once per element and the border stays zero.
  template <typename Load>
  DEVICE void transform(const Layer& layer, const Layer::InputFixed<kSourceLanes>& fixed, Load load,
                        Shared& shared, const Ring& ring) const {
    UNROLL
    for (int first = 0; first < kLoads; first += Layer::kLoadsTogether) {
      Unit units[Layer::kLoadsTogether];
      UNROLL
      for (int i = first; i < smaller(first + Layer::kLoadsTogether, kLoads); ++i)
        units[i - first] = load(i);
      // The wait and the pins keep the compiler from pairing each load with its use.
      await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
      UNROLL
      for (int i = first; i < smaller(first + Layer::kLoadsTogether, kLoads); ++i) {
        UNROLL
        for (u32& word : units[i - first].words) pin(word);
      }
      UNROLL
      for (int i = first; i < smaller(first + Layer::kLoadsTogether, kLoads); ++i) {
        Part result = with_prologue(layer, units[i - first], fixed, count);
        round_operands(X(), result.words);
        Part* target = target_of(shared.planes[ring.stage], i);
        if (is_inside >> i & 1) {
          *target = result;
        } else if (is_mine(i)) {
          *target = Part::border();
        }
      }
    }
    publish_shared_writes();
    arrive(&shared.full[ring.stage]);
  }
};

// A ring of planes as they lie in memory, behind Shared. The first producer thread keeps it full,
// so no thread waits out a load's latency.
struct Relay {
  static constexpr int kLoadUnits = PlaneLoader::kRound * PlaneLoader::kVectors;
  static constexpr int kUnits = (PlaneLoader::kLoads * kLoadUnits + 7) / 8 * 8;
  static constexpr int kStart = (sizeof(Shared) + 127) / 128 * 128;
  static_assert(Layer::kRelays == 0 || kStart + Layer::kRelays * kUnits * 16 <= Layer::kSharedBytes,
                "The relayed planes must fit the launch's shared memory.");

  Index at;  // the end of the stretch that is being fetched
  Stretch stretch = {};
  int plane = 0;
  int planes = 0;
  int stage = 0;
  int parity = 0;

  DEVICE static Unit* units(int stage) {
    return reinterpret_cast<Unit*>(shared_memory() + kStart) + stage * kUnits;
  }

  DEVICE void fetch(const Layer& layer, Shared& shared, const Share& share, int into) {
    int d;
    do {
      if (plane == planes) {
        if (at >= share.end) return;
        stretch = stretch_at(layer, at, share.end);
        at += stretch.count;
        plane = 0;
        planes = plane_count(stretch);
      }
      d = depth_of(layer, stretch, plane++);
    } while (!is_within(d, layer.in(0)));
    arrive_expecting(&shared.relayed[into], PlaneLoader::kVoxels * PlaneLoader::kVectors * 16);
    copy_voxels(units(into), layer.x_map(), &shared.relayed[into], 0, share.sample,
                {d, input_at(layer, stretch, 1, 0), input_at(layer, stretch, 2, 0)});
  }

  DEVICE void pass_on(const Layer& layer, Shared& shared, const Share& share,
                      const PlaneLoader& loader, const Layer::InputFixed<kSourceLanes>& fixed,
                      const Ring& ring) {
    const Unit* own = units(stage) + smaller<u32>(loader.thread, kLoadUnits - 1);
    await_phase(&shared.relayed[stage], parity);
    loader.transform(layer, fixed, [&](int i) { return own[i * kLoadUnits]; }, shared, ring);
    if (loader.thread == 0) {
      await_phase(&shared.full[ring.stage], ring.parity);  // all threads have read it then
      fetch(layer, shared, share, stage);
    }
    if (++stage < Layer::kRelays) return;
    stage = 0;
    parity ^= 1;
  }
};

DEVICE void produce(const Layer& layer, Shared& shared, const Share& share, int team) {
  PlaneLoader loader;
  const Index plane_size = Index(layer.in(1)) * layer.in(2) * layer.x_pitch();
  const Source* x =
      layer.x() + share.sample * layer.in(0) * plane_size + kSourceLanes * loader.vector;
  const auto fixed =
      layer.input_fixed<kSourceLanes>(share.sample * layer.voxels(), kSourceLanes * loader.vector);
  Relay relay = {share.begin};
  NO_UNROLL
  for (int stage = 0; stage < Layer::kRelays && loader.thread == 0; ++stage)
    relay.fetch(layer, shared, share, stage);
  Ring ring;
  u32 turn = 0;
  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    loader.aim(layer, stretch);
    const int planes = plane_count(stretch);
    NO_UNROLL
    for (int plane = 0; plane < planes; ++plane) {
      const int d = depth_of(layer, stretch, plane);
      if (!is_within(d, layer.in(0))) continue;
      if constexpr (kUsesCopyEngine) {
        copy_sheets(layer, share, stretch, d, shared, ring);
      } else if constexpr (!Layer::kPassesRegisters) {
        loader.copy(x + d * plane_size, shared, ring);
      } else if constexpr (Layer::kRelays > 0) {
        relay.pass_on(layer, shared, share, loader, fixed, ring);
      } else if (kTeams == 1 || turn++ % kTeams == team) {
        const int next = depth_of(layer, stretch, plane + kTeams);
        if (Layer::kPrefetches && plane + kTeams < planes && next < layer.in(0))
          loader.prefetch(x + next * plane_size);
        const auto load = [&](int i) { return *loader.source_of(x + d * plane_size, i); };
        loader.transform(layer, fixed, load, shared, ring);
      }
      ring.advance();
    }
  }
  close_copy_group();
  await_copy_groups<0>();
}
