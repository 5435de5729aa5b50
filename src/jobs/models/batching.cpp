#include "jobs/models/batching.hpp"

#include <algorithm>
#include <utility>

#include "jobs/arrays/run.hpp"
#include "jobs/models/departure.hpp"
#include "runtime/context.hpp"
#include "runtime/ports.hpp"

namespace cuboid {
namespace {

using Tensors = std::vector<Tensor>;

Tensors items_at(Tensors batches, int64_t index) {
  for (Tensor& batch : batches) {
    Extents extents = batch.extents();
    const size_t bytes = batch.bytes().size() / std::exchange(extents[0], 1);
    batch = {batch.type(), extents, batch.bytes().slice(index * bytes, bytes)};
  }
  return batches;
}

// Floats grow a thousandfold, so that they pass a threshold or win a maximum. Integers may be
// indices, so they stay 0 or 1.
Tensors with_other_item(Tensors batches, int64_t index) {
  for (Tensor& batch : batches) {
    Tensor changed(batch.type(), batch.extents());
    std::ranges::copy(batch.bytes().span(), changed.mutable_data<std::byte>());
    const int64_t count = batch.count() / batch.extents()[0];
    for (int64_t i = index * count; i < (index + 1) * count; ++i)
      changed.set_real(i, is_float(batch.type()) ? -1000 * batch.real(i) : 1 - batch.real(i));
    batch = std::move(changed);
  }
  return batches;
}

bool have_same_bits(const Tensor& a, const Tensor& b) {
  return a.bytes().chars() == b.bytes().chars();
}

}  // namespace

std::optional<int> batch_symbol(const Signature& signature) {
  if (signature.inputs.empty() || signature.inputs[0].type.rank() == 0) return std::nullopt;
  const Dim batch = signature.inputs[0].type.shape[0];
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) {
      if (port.type.rank() == 0 || port.type.shape[0] != batch ||
          std::ranges::count(port.type.shape, batch) > 1)
        return std::nullopt;
    }
  }
  return batch.as_symbol();
}

bool items_are_independent(const std::shared_ptr<const Engine>& engine, int batch,
                           int64_t largest) {
  std::vector<int64_t> symbols =
      engine->tuning_symbols.empty() ? typical_symbols(engine->signature) : engine->tuning_symbols;
  for (symbols[batch] = largest; symbols[batch] > 0; --symbols[batch])
    bind_symbols(engine->signature, input_extents(engine->signature, symbols));
  symbols[batch] = 2;
  const Tensors inputs = random_inputs(engine->signature, symbols);
  Context context(engine);
  const Tensors together = context.run(inputs);
  const double tolerance = engine->precision == Precision::kFp32
                               ? 1e-4
                               : (engine->precision == Precision::kBf16 ? 2e-2 : 4e-3);
  const auto are_close = [&](const Tensor& a, const Tensor& b) {
    return !departure(a, b).exceeds(tolerance);
  };
  // While one shape stays bound the arithmetic is the same, so a neighbour must not change one bit.
  const auto ignores_its_neighbour = [&](int item) {
    const Tensors results = context.run(with_other_item(inputs, 1 - item));
    return std::ranges::equal(items_at(results, item), items_at(together, item), have_same_bits);
  };
  // Alone, an item may be summed in another order.
  const auto is_the_same_alone = [&](int item) {
    const Tensors results = context.run(items_at(inputs, item));
    return std::ranges::equal(results, items_at(together, item), are_close);
  };
  return ignores_its_neighbour(0) && ignores_its_neighbour(1) && is_the_same_alone(0) &&
         is_the_same_alone(1);
}

}  // namespace cuboid
