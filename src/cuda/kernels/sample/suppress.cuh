// A block takes one line, a box to a lane at a time. Each lane tests its box against those kept so
// far. Then the first box that is left is kept, and tested against the rest, until none is left.
// Layer: kAxes, kLanes, boxes, boxes_stride, groups, groups_stride, length, most, threshold, y,
// y_stride.
#include "reduce/lanes.cuh"

static_assert(Layer::kLanes == Layer::kThreads, "A line's lanes must be the block.");

struct Box {
  f32 corners[2 * Layer::kAxes];
  int group;
};

DEVICE bool covers(const Box& a, const Box& b, f32 threshold) {
  if (a.group != b.group) return false;
  f32 shared = 1, size_a = 1, size_b = 1;
  UNROLL
  for (int low = 0; low < Layer::kAxes; ++low) {
    const int high = Layer::kAxes + low;
    const f32 side =
        op_min(a.corners[high], b.corners[high]) - op_max(a.corners[low], b.corners[low]);
    if (!(side > 0)) return false;
    shared = rounded_product(shared, side);
    size_a = rounded_product(size_a, a.corners[high] - a.corners[low]);
    size_b = rounded_product(size_b, b.corners[high] - b.corners[low]);
  }
  return shared / (size_a + size_b - shared) > threshold;
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Index line = item_of_lanes();
  const int length = layer.length(), most = layer.most();
  const f32 threshold = widen(*layer.threshold());
  const auto group_at = [&](int i) {
    return layer.groups()[line * layer.groups_stride(0) + i * layer.groups_stride(1)];
  };
  const auto box_at = [&](int i) {
    const auto* given = layer.boxes() + line * layer.boxes_stride(0) + i * layer.boxes_stride(1);
    Box box;
    UNROLL
    for (int c = 0; c < 2 * Layer::kAxes; ++c)
      box.corners[c] = widen(given[c * layer.boxes_stride(2)]);
    box.group = group_at(i);
    return box;
  };
  int* y = layer.y() + line * layer.y_stride(0);

  int kept = 0;
  for (int first = 0; first < length && kept < most && group_at(first) >= 0;
       first += Layer::kLanes) {
    const int own = first + this_lane();
    const Box box = box_at(smaller(own, length - 1));
    bool is_left = own < length && box.group >= 0;
    sync_block();  // other lanes wrote the kept positions
    for (int k = 0; is_left && k < kept; ++k)
      is_left = !covers(box_at(y[k * layer.y_stride(1)]), box, threshold);
    for (; kept < most; ++kept) {
      const int next =
          across_lanes(is_left ? own : length, [](int a, int b) { return smaller(a, b); });
      if (next == length) break;
      if (own == next) y[kept * layer.y_stride(1)] = next;
      is_left = is_left && own != next && !covers(box_at(next), box, threshold);
    }
  }
  for (int k = kept + this_lane(); k < most; k += Layer::kLanes) y[k * layer.y_stride(1)] = -1;
}
