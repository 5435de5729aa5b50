// Makes indices fit to sort: none counts from the end, and one that is out of range becomes -1.
// Layer: count, indices, indices_offset, targets.
#include "move/indexing.cuh"

static_assert(IsSame<decltype(Layer().targets()), i64*>::value,
              "A target must hold any index, and -1.");

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Index i = global_thread();
  if (i >= layer.count()) return;
  Index index;
  const bool is_valid = resolve_index(layer, layer.indices()[layer.indices_offset(i)], index);
  layer.targets()[i] = is_valid ? index : -1;
}
