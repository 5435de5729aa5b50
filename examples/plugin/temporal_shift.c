/* A plugin with one operator, after the Temporal Shift Module of video networks.
 *
 * x is float32 [batch, frames, ..., channels]. The first 1/fold of the channels come from the next
 * frame, as many from the frame before, and the rest stay. Then each is multiplied by its gain. */
#include <cuboid/plugin.h>

static const char kCuda[] =
    "__device__ void shift(const float* x, const float* gain, float* y, long long count,\n"
    "                      long long frames, long long frame_size, long long channels,\n"
    "                      long long moved) {\n"
    "  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;\n"
    "  if (i >= count) return;\n"
    "  const long long channel = i % channels;\n"
    "  const int step = channel < moved ? 1 : channel < 2 * moved ? -1 : 0;\n"
    "  const long long frame = i / frame_size % frames + step;\n"
    "  y[i] = frame < 0 || frame >= frames ? 0 : x[i + step * frame_size] * gain[channel];\n"
    "}\n";

enum { kThreads = 256 };

static cuboid_dim size_from(cuboid_node* node, const cuboid_node_tensor* x, size_t axis) {
  cuboid_dim size = node->constant(node, 1);
  for (; axis < x->rank; ++axis) {
    size = node->combine(node, size, CUBOID_DIM_MULTIPLY, x->shape[axis]);
  }
  return size;
}

static const char* describe(cuboid_node* node) {
  if (node->input_count != 2) return "it takes a clip and a gain";
  const cuboid_node_tensor* x = &node->inputs[0];
  const cuboid_node_tensor* gain = &node->inputs[1];
  if (x->type != CUBOID_FLOAT32 || x->rank < 3) return "the clip must be floats, of rank 3 or more";
  if (gain->type != CUBOID_FLOAT32 || gain->rank != 1) return "the gain must be a row of floats";
  const cuboid_attribute* fold = node->attribute(node, "fold");
  if (!fold || fold->count != 1 || !fold->integers || fold->integers[0] < 2) {
    return "fold must be a whole number, 2 or more";
  }

  const cuboid_dim channels = x->shape[x->rank - 1];
  node->require_equal(node, channels, gain->shape[0], "the clip's channels and the gain's");
  node->add_output(node, x);

  const cuboid_dim count = size_from(node, x, 0);
  const cuboid_dim moved = node->combine(node, channels, CUBOID_DIM_FLOOR_DIVIDE,
                                         node->constant(node, fold->integers[0]));
  const cuboid_dim scalars[] = {count, x->shape[1], size_from(node, x, 2), channels, moved};
  const cuboid_launch launch = {
      .source = kCuda,
      .function = "shift",
      .blocks = node->combine(node, count, CUBOID_DIM_CEIL_DIVIDE, node->constant(node, kThreads)),
      .threads = kThreads,
      .scalar_count = sizeof(scalars) / sizeof(scalars[0]),
      .scalars = scalars,
  };
  node->add_launch(node, &launch);
  return NULL;
}

static const char* run(const cuboid_call* call) {
  const cuboid_shape shape = call->inputs[0].shape;
  const float* x = call->inputs[0].data;
  const float* gain = call->inputs[1].data;
  float* y = call->outputs[0].data;
  const int64_t frames = shape.extents[1];
  const int64_t channels = shape.extents[shape.rank - 1];
  const int64_t moved = channels / call->attributes[0].integers[0];
  int64_t frame_size = 1;
  for (size_t axis = 2; axis < shape.rank; ++axis) frame_size *= shape.extents[axis];

  for (int64_t i = 0; i < shape.extents[0] * frames * frame_size; ++i) {
    const int64_t channel = i % channels;
    const int step = channel < moved ? 1 : channel < 2 * moved ? -1 : 0;
    const int64_t frame = (i / frame_size % frames) + step;
    y[i] = frame < 0 || frame >= frames ? 0 : x[i + (step * frame_size)] * gain[channel];
  }
  return NULL;
}

const cuboid_plugin* cuboid_get_plugin(void) {
  static const cuboid_operator kOperators[] = {
      {"com.example::TemporalShift", 1, describe, run}, /* in ONNX */
      {"TemporalShift", 1, describe, run},              /* in Keras */
  };
  static const cuboid_plugin kPlugin = {CUBOID_PLUGIN_INTERFACE, 2, kOperators};
  return &kPlugin;
}
