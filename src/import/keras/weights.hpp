#pragma once

#include "import/keras/hdf5.hpp"
#include "import/keras/model.hpp"

namespace cuboid::importer::keras {

// Whether a file is laid out as Keras's weights are, in either of its two ways.
bool has_weights(const Hdf5File& file);

bool needs_weights(const Layer& layer);

// Gives every layer its weights, or else the reason why it has none. That is reported only if the
// layer is needed, so that a custom layer's weights are in nobody's way.
void attach_weights(Model& model, const Hdf5File& file);

}  // namespace cuboid::importer::keras
