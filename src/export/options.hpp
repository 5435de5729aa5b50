#pragma once

namespace cuboid {

struct ExportOptions {};

}  // namespace cuboid
