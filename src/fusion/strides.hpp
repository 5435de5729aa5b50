#pragma once

#include <optional>
#include <vector>

#include "ir/dim.hpp"

namespace cuboid::fusion {

// The strides under which `to` has the elements that `from` has under `strides`. There are none if
// it joins axes that do not continue each other.
std::optional<std::vector<Dim>> strides_after_reshape(const Shape& from,
                                                      const std::vector<Dim>& strides,
                                                      const Shape& to);

}  // namespace cuboid::fusion
