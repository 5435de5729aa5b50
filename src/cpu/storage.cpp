#include "cpu/storage.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "runtime/memory_planner.hpp"

namespace cuboid::cpu {
namespace {

constexpr int kForever = std::numeric_limits<int>::max();
constexpr int64_t kLeastBorrowedBytes = 4 << 20;

// Values that share memory form a tree. Only its root has a space and a life.
struct Slot {
  ValueId parent = -1;
  int64_t offset_bytes = 0;  // within the parent
  Location::Space space = Location::Space::kArena;
  int index = 0;
  BufferLife life;
};

class Planner {
 public:
  Planner(const Graph& graph, const Schedule& schedule)
      : graph_(graph), schedule_(schedule), slots_(schedule.values.size()) {}

  Storage plan() {
    find_lives();
    for (int step = 0; step < std::ssize(schedule_.layers); ++step) {
      const Layer& layer = schedule_.layers[step];
      if (layer.view_offset_bytes) {
        put_inside(layer.node->outputs[0], layer.reads[0], *layer.view_offset_bytes);
      } else if (layer.kernel != nullptr) {
        if (const auto* concat = layer.node->as<Concat>()) gather_parts(layer, concat->axis);
        overwrite_an_input(layer, step);
      }
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      if (!is_movable(graph_.outputs()[i])) continue;
      Slot& root = slots_[place_of(graph_.outputs()[i]).root];
      root.space = Location::Space::kOutput;
      root.index = i;
    }
    const std::vector<Slot> apart = slots_;
    const int64_t apart_bytes = lay_out().arena_bytes;
    if (trail_inputs() && lay_out().arena_bytes >= apart_bytes) slots_ = apart;
    Storage storage = lay_out();
    borrow_output(storage);
    return storage;
  }

 private:
  struct Place {
    ValueId root = 0;
    int64_t offset_bytes = 0;
  };

  int64_t bytes_of(ValueId value) const { return schedule_.values[value].bytes(); }
  int64_t element_bytes(int64_t value) const { return size_bytes(schedule_.values[value].type); }

  Place place_of(ValueId value) const {
    Place place{value, 0};
    for (; slots_[place.root].parent >= 0; place.root = slots_[place.root].parent) {
      place.offset_bytes += slots_[place.root].offset_bytes;
    }
    return place;
  }

  // It fills a buffer of the arena, so the buffer can go wherever the value is wanted.
  bool is_movable(ValueId value) const {
    const ValueId root = place_of(value).root;
    return slots_[root].space == Location::Space::kArena && bytes_of(root) == bytes_of(value);
  }

  void find_lives() {
    for (ValueId value = 0; value < std::ssize(slots_); ++value) {
      if (schedule_.known[value])
        slots_[value] = {.space = Location::Space::kKnown, .index = value};
    }
    for (int i = 0; i < std::ssize(graph_.inputs()); ++i) {
      slots_[graph_.inputs()[i]] = {.space = Location::Space::kInput, .index = i};
    }
    for (int step = 0; step < std::ssize(schedule_.layers); ++step) {
      const Layer& layer = schedule_.layers[step];
      for (const ValueId value : layer.writes) slots_[value].life = {bytes_of(value), step, step};
      for (const ValueId value : layer.reads) slots_[value].life.last_step = step;
    }
    for (const ValueId value : graph_.outputs()) slots_[value].life.last_step = kForever;
  }

  void put_inside(ValueId value, ValueId host, int64_t offset_bytes) {
    Slot& guest = slots_[place_of(value).root];
    const Place place = place_of(host);
    BufferLife& life = slots_[place.root].life;
    life.first_step = std::min(life.first_step, guest.life.first_step);
    life.last_step = std::max(life.last_step, guest.life.last_step);
    guest.parent = place.root;
    guest.offset_bytes = place.offset_bytes + offset_bytes;
  }

  // Parts that follow one another are made in place, and the kernel finds nothing to copy.
  void gather_parts(const Layer& layer, int axis) {
    const ValueId whole = layer.node->outputs[0];
    if (element_count(std::span(schedule_.values[whole].extents).first(axis)) != 1) return;
    if (layer.epilogue != nullptr) return;
    int64_t offset_bytes = 0;
    for (const ValueId part : layer.reads) {
      if (is_movable(part) && place_of(part).root != whole) put_inside(part, whole, offset_bytes);
      offset_bytes += bytes_of(part);
    }
  }

  void overwrite_an_input(const Layer& layer, int step) {
    const ValueId result = layer.node->outputs[0];
    const std::vector<int>& allowed = layer.kernel->traits().overwritable;
    for (const int candidate : allowed) {
      const ValueId input = layer.reads[candidate];
      const ValueId root = place_of(input).root;
      bool is_safe = is_movable(input) && slots_[root].life.last_step == step;
      for (int i = 0; is_safe && i < std::ssize(layer.reads); ++i) {
        is_safe = place_of(layer.reads[i]).root != root ||
                  std::find(allowed.begin(), allowed.end(), i) != allowed.end();
      }
      if (is_safe) return put_inside(result, input, 0);
    }
  }

  static bool is_buffer(const Slot& slot) {
    return slot.parent < 0 && slot.space == Location::Space::kArena;
  }

  struct Trail {
    ValueId input = 0;
    int64_t lead_bytes = 0;
    int64_t saved_bytes = 0;
  };

  Trail best_trail(int step) const {
    const Layer& layer = schedule_.layers[step];
    Trail best;
    if (layer.kernel == nullptr) return best;
    const ValueId result = layer.writes[0];
    if (!is_movable(result) || slots_[place_of(result).root].life.first_step != step) return best;
    for (const Kernel::Lead& lead : layer.kernel->traits().leads) {
      const ValueId input = layer.reads[lead.read];
      const ValueId root = place_of(input).root;
      // The first read is this one, or else stands in for a later one.
      bool is_safe = is_movable(input) && slots_[root].life.last_step == step;
      for (int i = 1; i < std::ssize(layer.reads); ++i)
        is_safe &= i == lead.read || place_of(layer.reads[i]).root != root;
      const int64_t saved = std::min(bytes_of(result) - lead.bytes, bytes_of(input));
      if (is_safe && saved > best.saved_bytes) best = {input, lead.bytes, saved};
    }
    return best;
  }

  std::vector<int64_t> bytes_by_step() const {
    const int steps = static_cast<int>(schedule_.layers.size());
    std::vector<int64_t> bytes(steps + 1);
    for (const Slot& slot : slots_) {
      if (!is_buffer(slot)) continue;
      bytes[slot.life.first_step] += slot.life.bytes;
      bytes[std::min(slot.life.last_step, steps - 1) + 1] -= slot.life.bytes;
    }
    std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
    return bytes;
  }

  // A large output is idle until its layer runs, so it can hold a buffer of the step that needs
  // most. The caller's memory may be unaligned and so slower, and may also be an input's.
  void borrow_output(Storage& storage) {
    const std::vector<int64_t> live_bytes = bytes_by_step();
    const auto peak = std::ranges::max_element(live_bytes) - live_bytes.begin();
    const Slot* host = nullptr;
    int last_input_step = -1;
    for (const Slot& slot : slots_) {
      if (slot.space == Location::Space::kInput)
        last_input_step = std::max(last_input_step, slot.life.last_step);
      if (slot.space == Location::Space::kOutput && slot.life.first_step > peak &&
          (host == nullptr || room_in(slot) > room_in(*host)))
        host = &slot;
    }
    if (host == nullptr) return;
    Slot* guest = nullptr;
    for (Slot& slot : slots_) {
      const BufferLife& life = slot.life;
      if (is_buffer(slot) && life.first_step > last_input_step && life.first_step <= peak &&
          life.last_step >= peak && life.last_step < host->life.first_step &&
          life.bytes <= room_in(*host) &&
          element_bytes(&slot - slots_.data()) <= element_bytes(graph_.outputs()[host->index]) &&
          (guest == nullptr || life.bytes > guest->life.bytes))
        guest = &slot;
    }
    if (guest == nullptr) return;
    guest->space = Location::Space::kOutput;
    guest->index = host->index;
    if (Storage smaller = lay_out();
        smaller.arena_bytes + kLeastBorrowedBytes <= storage.arena_bytes)
      storage = std::move(smaller);
  }

  int64_t room_in(const Slot& output) const { return bytes_of(graph_.outputs()[output.index]); }

  // A result that trails its input makes their buffer larger for the lives of both, so it does so
  // only at the steps that need most.
  bool trail_inputs() {
    const int steps = static_cast<int>(schedule_.layers.size());
    const std::vector<int64_t> live_bytes = bytes_by_step();
    std::vector<Trail> trails;
    int64_t least_peak = 0;
    for (int step = 0; step < steps; ++step) {
      trails.push_back(best_trail(step));
      least_peak = std::max(least_peak, live_bytes[step] - trails[step].saved_bytes);
    }
    bool has_changed = false;
    for (int step = 0; step < steps; ++step) {
      if (live_bytes[step] <= least_peak) continue;
      const ValueId result = schedule_.layers[step].writes[0];
      const Trail& trail = trails[step];
      int64_t& bytes = slots_[place_of(result).root].life.bytes;
      bytes = std::max(bytes, trail.lead_bytes + slots_[place_of(trail.input).root].life.bytes);
      put_inside(trail.input, result, trail.lead_bytes);
      has_changed = true;
    }
    return has_changed;
  }

  Storage lay_out() const {
    std::vector<BufferLife> buffers;
    for (const Slot& slot : slots_) buffers.push_back(is_buffer(slot) ? slot.life : BufferLife{});
    for (int step = 0; step < std::ssize(schedule_.layers); ++step) {
      buffers.push_back({schedule_.layers[step].scratch_bytes(), step, step});
    }
    const MemoryLayout layout = plan_memory(buffers, kCacheLineBytes);

    Storage storage{.arena_bytes = layout.total_bytes};
    for (ValueId value = 0; value < std::ssize(slots_); ++value) {
      const Place place = place_of(value);
      const Slot& root = slots_[place.root];
      const int64_t start =
          root.space == Location::Space::kArena ? layout.offsets_bytes[place.root] : 0;
      storage.values.push_back({root.space, root.index, start + place.offset_bytes});
    }
    storage.scratch_offsets_bytes.assign(layout.offsets_bytes.begin() + std::ssize(slots_),
                                         layout.offsets_bytes.end());
    return storage;
  }

  const Graph& graph_;
  const Schedule& schedule_;
  std::vector<Slot> slots_;
};

}  // namespace

Storage plan_storage(const Graph& graph, const Schedule& schedule) {
  return Planner(graph, schedule).plan();
}

}  // namespace cuboid::cpu
