#pragma once

namespace cuboid {

struct ClassifyOptions {};

}  // namespace cuboid
