#pragma once

// Layer: extent, status.
#include "common/threads.cuh"

// Resolves a negative index. One that is out of range is reported, and must not be used.
template <typename T>
DEVICE bool resolve_index(const Layer& layer, T given, Index& index) {
  const i64 counted = given < T(0) ? i64(given) + layer.extent() : i64(given);
  const bool is_valid = u64(counted) < u64(layer.extent());
  if (!is_valid) *layer.status() = 1;
  index = Index(counted);
  return is_valid;
}
