#pragma once

#include <functional>

#include "builder/model.hpp"
#include "runtime/backend.hpp"

namespace cuboid {

// What `lower` gave for this graph and these weights on such a GPU, or else what it gives now.
StoredPlan cached_plan(const Source& source, const Device& gpu, const BuildOptions& options,
                       const std::function<StoredPlan()>& lower);

}  // namespace cuboid
