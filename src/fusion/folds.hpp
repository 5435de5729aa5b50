#pragma once

#include <optional>

#include "fusion/candidates.hpp"

// Two linear nodes that one convolution could stand for, with less arithmetic or less memory.
namespace cuboid::fusion {

// A node that makes a block of voxels from each of its input's, and whose result is only the first
// or last channels of a convolution's input: a nearest upsampling by whole factors, or a transposed
// convolution whose windows tile its result.
struct Enlargement {
  const Node* node = nullptr;
  Extents factors;  // per spatial axis
  int64_t first_channel = 0;
  int64_t channels = 0;
  const Tensor* bias = nullptr;  // of those channels, if there is one
};

// For a convolution of one group, with constant weights and pads, and no stride or dilation.
std::optional<Enlargement> enlargement_before(const Graph& graph, const Candidates& candidates,
                                              const Node& conv);

// The other channels of that input, where a Map makes them and only one earlier convolution reads
// them too: a U-Net's skip. Beside a fold, both convolutions could apply the Map themselves.
struct Skip {
  const Node* map = nullptr;
  const Node* other_reader = nullptr;
};
std::optional<Skip> skip_beside(const Graph& graph, const Candidates& candidates, const Node& conv,
                                const Enlargement& enlargement);

// The convolution of the enlarged channels, as a transposed one of the enlargement's input, without
// the bias. Its weights are [filters, taps, channels].
Window folded_window(const Node& conv, const Enlargement& enlargement);
Tensor folded_weights(const Graph& graph, const Node& conv, const Enlargement& enlargement);
// [filters, taps]: what the bias adds through each tap that does not meet padding.
Tensor bias_by_tap(const Graph& graph, const Node& conv, const Enlargement& enlargement);

// The convolution of one group, with no epilogue, that only this depthwise one reads, if their
// windows lie along different axes. Else null.
const Node* factor_before(const Graph& graph, const Candidates& candidates, const Node& depthwise);
// Of the one convolution that stands for both. Its weights are [filters, taps, channels].
Window composed_window(const Node& factor, const Node& depthwise);
Tensor composed_weights(const Graph& graph, const Node& factor, const Node& depthwise);

// A convolution whose result is only added to that of a later one, before the rest of that one's
// epilogue.
struct Summand {
  const Node* node = nullptr;
  Epilogue epilogue;  // of the later one, for the sum of both without their biases
};

// Both have one group and constant weights.
std::optional<Summand> summand_of(const Graph& graph, const Candidates& candidates,
                                  const Node& conv);

}  // namespace cuboid::fusion
