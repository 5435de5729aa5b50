// Calls a plugin's device function, which stands before the prelude in the namespace `plugin`.
#include "common/prelude.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  layer.call();
}
