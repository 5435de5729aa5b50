#pragma once

namespace cuboid {

struct CompareOptions {};

}  // namespace cuboid
