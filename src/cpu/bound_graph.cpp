#include "cpu/bound_graph.hpp"

#include <cstring>

#include "cpu/parallel.hpp"

namespace cuboid::cpu {

BoundGraph::BoundGraph(const Model& model, std::span<const int64_t> symbols)
    : model_(model),
      schedule_(make_schedule(model, symbols)),
      storage_(plan_storage(model.graph, schedule_)) {
  for (const Layer& layer : schedule_.layers) {
    reads_.reserve(layer.reads.size());
    results_.reserve(layer.writes.size());
    if (layer.kernel) thread_bytes_ = std::max(thread_bytes_, layer.kernel->traits().thread_bytes);
  }
  thread_bytes_ = round_up(thread_bytes_, kCacheLineBytes);
}

void BoundGraph::run(const Bindings& bindings, std::byte* arena) {
  for (size_t step = 0; step < schedule_.layers.size(); ++step) run_layer(step, bindings, arena);
  copy_outputs(bindings, arena);
}

// Of a layer's result, which never lies in an input or a constant.
std::byte* BoundGraph::target_of(ValueId value, const Bindings& bindings, std::byte* arena) const {
  const Location& location = storage_.values[value];
  void* base =
      location.space == Location::Space::kOutput ? bindings.outputs[location.index] : arena;
  return static_cast<std::byte*>(base) + location.offset_bytes;
}

const std::byte* BoundGraph::source_of(ValueId value, const Bindings& bindings,
                                       std::byte* arena) const {
  const Location& location = storage_.values[value];
  switch (location.space) {
    case Location::Space::kInput:
      return static_cast<const std::byte*>(bindings.inputs[location.index]) + location.offset_bytes;
    case Location::Space::kKnown:
      return schedule_.known[location.index]->bytes().data() + location.offset_bytes;
    default:
      return target_of(value, bindings, arena);
  }
}

void BoundGraph::run_layer(size_t step, const Bindings& bindings, std::byte* arena) {
  const Layer& layer = schedule_.layers[step];
  if (layer.kernel == nullptr) return;
  reads_.clear();
  results_.clear();
  for (const ValueId value : layer.reads) reads_.push_back(source_of(value, bindings, arena));
  for (const ValueId value : layer.writes) {
    results_.push_back(target_of(value, bindings, arena));
  }
  std::byte* scratch = arena + storage_.scratch_offsets_bytes[step];
  try {
    layer.kernel->run({reads_, results_, scratch, arena + threads_offset_bytes(), thread_bytes_});
    if (layer.epilogue != nullptr) {
      // The result stands in for the last input, just before the epilogue's operands.
      const size_t first = layer.node->inputs.size() - 1;
      reads_[first] = results_[0];
      layer.epilogue->run({std::span(reads_).subspan(first), results_, scratch});
    }
  } catch (const Error& error) {
    fail_in(*layer.node, error);
  }
}

// Those that could not be made in place: inputs, constants, repeats and parts of larger values.
void BoundGraph::copy_outputs(const Bindings& bindings, std::byte* arena) const {
  for (size_t i = 0; i < bindings.outputs.size(); ++i) {
    const ValueId value = model_.graph.outputs()[i];
    const std::byte* source = source_of(value, bindings, arena);
    auto* target = static_cast<std::byte*>(bindings.outputs[i]);
    if (source == target) continue;
    parallel_for(model_.options.threads, schedule_.values[value].bytes(), 16 * kChunkElements,
                 [=](int64_t begin, int64_t end, int) {
                   std::memcpy(target + begin, source + begin, end - begin);
                 });
  }
}

}  // namespace cuboid::cpu
