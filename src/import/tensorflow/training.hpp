#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "import/tensorflow/graph_def.hpp"
#include "import/tensorflow/item.hpp"

// What tells a graph's training parts from the rest.
namespace cuboid::importer::tensorflow {

// Whether a scalar of this name and type says that the model is training when it is true.
// A name that only hints at it counts for a bool that is meant to be fed.
bool is_training_flag(std::string_view name, DType type, bool is_placeholder);

constexpr std::string_view kTrainingNormWarning =
    "it normalises by each batch's own statistics, as a batch norm does in training; if that is "
    "not meant, export the model with training=False";

bool is_random(const NodeDef& node);
[[noreturn]] void refuse_random();

// Whether the node takes statistics over a batch, as a batch norm does in training.
bool takes_batch_statistics(const NodeDef& node, std::span<const Item> inputs);

// The result of a node that reads Noise, if it is one of a dropout that keeps everything.
std::optional<Item> without_drawing(GraphBuilder& builder, const NodeDef& node,
                                    std::span<const Item> inputs);

}  // namespace cuboid::importer::tensorflow
