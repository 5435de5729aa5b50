#pragma once

#include <functional>

#include "import/common/ports.hpp"
#include "import/import.hpp"

namespace cuboid::importer {

// An export at a fixed size writes x.shape as plain numbers, which no longer fit when --shape
// overrides that size. Where it does, this imports the model at its own size too, and adds a
// problem for each node that holds what may be such a number.
ImportResult checked_for_baked_sizes(
    ImportResult result, const InputShapes& shapes,
    const std::function<ImportResult(const ImportOptions&)>& import_again);

}  // namespace cuboid::importer
