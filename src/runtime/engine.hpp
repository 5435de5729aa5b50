#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "runtime/backend.hpp"

namespace cuboid {

// A network loaded on one device. Immutable, so threads may share it; each runs its own Context.
struct Engine {
  Signature signature;  // without the states
  std::vector<State> states;
  std::vector<int64_t> tuning_symbols;     // empty when no size was named
  Precision precision = Precision::kFp32;  // what it computes in, which is FP32 on the CPU
  std::shared_ptr<Device> device;
  std::unique_ptr<Program> program;
  std::string metadata;  // as in its file

  bool runs_on_host() const { return device->id() == "cpu"; }
};

}  // namespace cuboid
