#pragma once

#include "import/keras/model.hpp"

// How a functional model's layers are connected.
namespace cuboid::importer::keras {

// Gives `model`, whose children are config["layers"], its calls, inputs and outputs.
void connect_layers(Layer& model, const Data& config, Dialect dialect);

}  // namespace cuboid::importer::keras
