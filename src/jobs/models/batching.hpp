#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "runtime/engine.hpp"

namespace cuboid {

// The symbol that is the first extent of every input and output, and no other extent.
std::optional<int> batch_symbol(const Signature& signature);

// An open first axis need not be a batch. Were it time, a server that joined requests would let one
// client's data reach another's answer. This tries that on random data. It fails if the engine does
// not take every size of batch up to `largest`.
bool items_are_independent(const std::shared_ptr<const Engine>& engine, int batch, int64_t largest);

}  // namespace cuboid
