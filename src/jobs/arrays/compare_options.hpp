#pragma once

#include <optional>
#include <string>

namespace cuboid {

struct CompareOptions {
  std::string expected;             // a .npz or .npy file of outputs; empty: none
  std::optional<double> tolerance;  // unset: one that suits the precision
};

}  // namespace cuboid
