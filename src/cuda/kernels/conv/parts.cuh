#pragma once

// An input whose planes lie in several tensors, each with a map of its own.
// Layer: kParts, part_depth, x_map.

// The map of the part of the input that holds plane `d`, which then counts within that part.
DEVICE const TensorMap* map_of_plane(const Layer& layer, int& d) {
  int part = 0;
  UNROLL
  for (int i = 0; i + 1 < Layer::kParts; ++i) {
    if (part < i || d < layer.part_depth(i)) continue;
    d -= layer.part_depth(i);
    ++part;
  }
  return layer.x_map() + part;
}
