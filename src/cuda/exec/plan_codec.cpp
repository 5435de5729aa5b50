#include <cstring>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "cuda/exec/plan_states.hpp"
#include "cuda/exec/repeats.hpp"
#include "plan_generated.h"
#include "runtime/stored_vectors.hpp"

namespace cuboid::cuda {
namespace {

using cuboid::stored::items_of;

constexpr int64_t kPayloadAlignment = 256;

class Encoder {
  template <typename T>
  using Offset = flatbuffers::Offset<T>;

  Offset<stored::Dim> one(const Dim& dim);
  Offset<stored::Address> one(const Address& address);
  Offset<stored::TensorMap> one(const TensorMap& map);
  Offset<stored::Launch> one(const Launch& launch);
  Offset<stored::Layer> one(const PlanLayer& layer);
  Offset<stored::Repeat> one(const Repeat& repeat);
  Offset<stored::State> one(const StateSize& size);

  template <typename T>
  auto all(const std::vector<T>& items) {
    std::vector<decltype(one(items[0]))> offsets;
    for (const T& item : items) offsets.push_back(one(item));
    return out_.CreateVector(offsets);
  }

 public:
  StoredPlan encode(const Plan& plan, const std::vector<StateSize>& sizes) {
    const auto weights = ranges(plan.weights);
    const auto modules = ranges(plan.modules);
    const auto buffers = all(plan.buffers_bytes);
    const auto launches = all(plan.launches);
    const auto layers = all(plan.layers);
    const auto repeats = all(plan.repeats);
    const auto states = all(sizes);
    out_.Finish(stored::CreatePlan(out_, plan.capability, plan.cuda_version, buffers, weights,
                                   modules, launches, layers, repeats, states));
    std::vector<std::byte> payload(payload_bytes_);
    for (const auto& [offset, piece] : pieces_) {
      if (!piece.empty()) std::memcpy(payload.data() + offset, piece.data(), piece.size());
    }
    return {.backend = "cuda",
            .architecture = text("sm_{}", plan.capability),
            .description = Bytes::copy_of(out_.GetBufferPointer(), out_.GetSize()),
            .payload = Bytes(std::move(payload))};
  }

 private:
  Offset<flatbuffers::Vector<const stored::Range*>> ranges(const std::vector<Bytes>& pieces) {
    std::vector<stored::Range> placed;
    for (const Bytes& piece : pieces) {
      placed.emplace_back(payload_bytes_, piece.size());
      pieces_.emplace_back(payload_bytes_, piece);
      payload_bytes_ += round_up(static_cast<int64_t>(piece.size()), kPayloadAlignment);
    }
    return out_.CreateVectorOfStructs(placed);
  }

  flatbuffers::FlatBufferBuilder out_;
  std::vector<std::pair<int64_t, Bytes>> pieces_;
  int64_t payload_bytes_ = 0;
};

flatbuffers::Offset<stored::Dim> Encoder::one(const Dim& dim) {
  return stored::CreateDim(out_, out_.CreateVector(dim.encode()));
}

flatbuffers::Offset<stored::Address> Encoder::one(const Address& address) {
  return stored::CreateAddress(out_, static_cast<uint8_t>(address.space), address.index,
                               one(address.offset_bytes));
}

flatbuffers::Offset<stored::TensorMap> Encoder::one(const TensorMap& map) {
  return stored::CreateTensorMap(out_, one(map.base), all(map.extents), all(map.strides_bytes),
                                 out_.CreateVector(map.box), out_.CreateVector(map.steps),
                                 all(map.lower_corner), all(map.upper_corner), map.swizzle_bytes,
                                 static_cast<uint8_t>(map.element));
}

flatbuffers::Offset<stored::Launch> Encoder::one(const Launch& launch) {
  return stored::CreateLaunch(out_, launch.module, launch.layer, one(launch.blocks), launch.threads,
                              launch.shared_bytes, all(launch.maps), all(launch.pointers),
                              all(launch.scalars), all(launch.int32_values),
                              out_.CreateVector(launch.after), launch.waits_itself);
}

flatbuffers::Offset<stored::Layer> Encoder::one(const PlanLayer& layer) {
  return stored::CreateLayer(out_, out_.CreateString(layer.nodes), out_.CreateString(layer.op),
                             out_.CreateString(layer.tactic), one(layer.flops), one(layer.bytes));
}

flatbuffers::Offset<stored::Repeat> Encoder::one(const Repeat& repeat) {
  return stored::CreateRepeat(out_, repeat.first, repeat.end, one(repeat.steps));
}

flatbuffers::Offset<stored::State> Encoder::one(const StateSize& size) {
  return stored::CreateState(out_, one(size.read_bytes), one(size.written_bytes));
}

void require_sound(bool holds, std::string_view part) {
  if (!holds) fail("the engine's CUDA plan is damaged ({}); build the engine again", part);
}

bool is_index(int index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

const stored::Plan& verified_root(const StoredPlan& plan) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(plan.description.data());
  require_sound(plan.description.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "its size");
  constexpr int kMaxDepth = 16;
  // A table takes at least four bytes, which bounds the verifier's work by the size.
  flatbuffers::Verifier verifier(bytes, plan.description.size(), kMaxDepth,
                                 plan.description.size() / 4);
  require_sound(stored::VerifyPlanBuffer(verifier), "its description");
  return *stored::GetPlan(bytes);
}

class Decoder {
 public:
  Decoder(const StoredPlan& stored, const Signature& signature)
      : stored_(stored), signature_(signature) {}

  Plan decode() {
    const stored::Plan& root = verified_root(stored_);
    plan_.capability = root.capability();
    plan_.cuda_version = root.cuda_version();
    plan_.buffers_bytes = dims(root.buffers_bytes());
    for (const auto& range : items_of(*root.weights())) plan_.weights.push_back(piece(range));
    for (const auto& range : items_of(*root.modules())) plan_.modules.push_back(piece(range));
    for (const auto* layer : *root.layers()) {
      plan_.layers.push_back({layer->nodes()->str(), layer->op()->str(), layer->tactic()->str(),
                              dim(layer->flops()), dim(layer->bytes())});
    }
    for (const auto* entry : *root.launches()) plan_.launches.push_back(launch(*entry));
    if (root.repeats() != nullptr) {
      for (const auto* entry : *root.repeats()) {
        plan_.repeats.push_back({entry->first(), entry->end(), dim(entry->steps())});
      }
    }
    require_sound(has_sound_repeats(plan_), "its repeats");
    return std::move(plan_);
  }

  std::vector<StateSize> state_sizes() const {
    std::vector<StateSize> sizes;
    if (const auto* states = verified_root(stored_).states()) {
      for (const auto* state : *states)
        sizes.push_back({dim(state->read_bytes(), 0), dim(state->written_bytes(), 0)});
    }
    require_sound(std::ssize(sizes) == signature_.state_count, "its states");
    return sizes;
  }

 private:
  Bytes piece(const stored::Range& range) const {
    return stored_.payload.slice(range.offset(), range.size());
  }

  Dim dim(const stored::Dim* entry, int plan_symbols = kPlanSymbols) const {
    const std::vector<int64_t> code = items_of(*entry->code());
    return Dim::decode(code, static_cast<int>(signature_.symbols.size()) + plan_symbols);
  }

  std::vector<Dim> dims(const flatbuffers::Vector<flatbuffers::Offset<stored::Dim>>* list) const {
    std::vector<Dim> result;
    for (const auto* entry : *list) result.push_back(dim(entry));
    return result;
  }

  Address address(const stored::Address& entry) const {
    const std::vector<size_t> counts = {plan_.buffers_bytes.size(), plan_.weights.size(),
                                        signature_.inputs.size(), signature_.outputs.size(), 1};
    require_sound(entry.space() < counts.size() && is_index(entry.index(), counts[entry.space()]),
                  "an address");
    return {static_cast<Address::Space>(entry.space()), entry.index(), dim(entry.offset_bytes())};
  }

  TensorMap tensor_map(const stored::TensorMap& entry) const {
    TensorMap map{.base = address(*entry.base()),
                  .extents = dims(entry.extents()),
                  .strides_bytes = dims(entry.strides_bytes()),
                  .box = {entry.box()->begin(), entry.box()->end()},
                  .steps = {entry.steps()->begin(), entry.steps()->end()},
                  .lower_corner = dims(entry.lower_corner()),
                  .upper_corner = dims(entry.upper_corner()),
                  .swizzle_bytes = entry.swizzle_bytes(),
                  .element = static_cast<TensorMap::Element>(entry.element())};
    const size_t rank = map.extents.size();
    const bool tiled = map.lower_corner.empty();
    require_sound(rank <= 5 && map.strides_bytes.size() + 1 == rank && map.steps.size() == rank &&
                      map.box.size() == (tiled ? rank : 2) &&
                      map.upper_corner.size() == map.lower_corner.size() &&
                      (tiled || map.lower_corner.size() + 2 == rank) &&
                      map.element <= TensorMap::Element::kTf32,
                  "a tensor map");
    return map;
  }

  Launch launch(const stored::Launch& entry) const {
    Launch result{.module = entry.module_index(),
                  .layer = entry.layer(),
                  .blocks = dim(entry.blocks()),
                  .threads = entry.threads(),
                  .shared_bytes = entry.shared_bytes(),
                  .scalars = dims(entry.scalars()),
                  .int32_values = dims(entry.int32_values()),
                  .after = {entry.after()->begin(), entry.after()->end()},
                  .waits_itself = entry.waits_itself()};
    for (const auto* map : *entry.maps()) result.maps.push_back(tensor_map(*map));
    for (const auto* pointer : *entry.pointers()) result.pointers.push_back(address(*pointer));
    require_sound(is_index(result.module, plan_.modules.size()) &&
                      is_index(result.layer, plan_.layers.size()),
                  "a launch");
    for (const int earlier : result.after) {
      require_sound(is_index(earlier, plan_.launches.size()), "the order of launches");
    }
    return result;
  }

  const StoredPlan& stored_;
  const Signature& signature_;
  Plan plan_;
};

}  // namespace

StoredPlan encode_plan(const Plan& plan) { return encode_plan(plan, {}); }

StoredPlan encode_plan(const Plan& plan, const std::vector<StateSize>& states) {
  return Encoder().encode(plan, states);
}

std::vector<StateSize> decode_state_sizes(const StoredPlan& stored, const Signature& signature) {
  return Decoder(stored, signature).state_sizes();
}

Plan decode_plan(const StoredPlan& stored, const Signature& signature) {
  return Decoder(stored, signature).decode();
}

Plan decode_plan_target(const StoredPlan& stored) {
  const stored::Plan& root = verified_root(stored);
  return {.capability = root.capability(), .cuda_version = root.cuda_version()};
}

}  // namespace cuboid::cuda
