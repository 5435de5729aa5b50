// Calls a plugin's device function, which stands before the prelude in the namespace `plugin`.
// Layer: call.
#include "common/prelude.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  layer.call();
}
