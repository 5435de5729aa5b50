#pragma once

// Where the two results of each row of Winograd's F(2,3) go.
// Layer: pair_extent, pair_step.

// Turns the row of a pair into that of its first or second result, and says whether there is one.
template <typename Row>
DEVICE bool to_result_row(const Layer& layer, Row& row, int which) {
  const int within = take(row, layer.pair_step());
  const int position = 2 * take(row, (layer.pair_extent() + 1) / 2) + which;
  row = (row * layer.pair_extent() + position) * layer.pair_step() + within;
  return which == 0 || position < layer.pair_extent();
}
