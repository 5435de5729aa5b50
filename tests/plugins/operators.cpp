// Operators that use the rest of the plugin interface, and some that misuse it.
#include <array>
#include <cstdlib>
#include <cstring>

#include "cuboid/plugin.h"

namespace {

constexpr const char* kPeakCuda = R"(
__device__ void find(const float* x, float*, long long*, float* peak, long long n) {
  *peak = x[0];
  for (long long i = 1; i < n; ++i) *peak = x[i] > *peak ? x[i] : *peak;
}
__device__ void apply(const float* x, float* y, long long* count, float* peak, long long n) {
  y[blockIdx.x] = x[blockIdx.x] - *peak;
  *count = n;
})";

// (x) -> (x less its largest element, flattened; the number of elements)
const char* describe_peak(cuboid_node* node) {
  const cuboid_dim one = node->constant(node, 1);
  cuboid_dim count = one;
  for (size_t axis = 0; axis < node->inputs[0].rank; ++axis) {
    count = node->combine(node, count, CUBOID_DIM_MULTIPLY, node->inputs[0].shape[axis]);
  }
  const cuboid_node_tensor peak{CUBOID_FLOAT32, 0, nullptr};
  node->add_scratch(node, &peak);
  for (const cuboid_node_tensor output :
       {cuboid_node_tensor{CUBOID_FLOAT32, 1, &count}, {CUBOID_INT64, 0, nullptr}}) {
    node->add_output(node, &output);
  }
  for (const cuboid_launch launch : {cuboid_launch{kPeakCuda, "find", one, 1, 0, 1, &count},
                                     {kPeakCuda, "apply", count, 1, 0, 1, &count}}) {
    node->add_launch(node, &launch);
  }
  return nullptr;
}

const char* run_peak(const cuboid_call* call) {
  const auto* x = static_cast<const float*>(call->inputs[0].data);
  const int64_t count = call->outputs[0].shape.extents[0];
  float& peak = *static_cast<float*>(call->outputs[2].data) = x[0];
  for (int64_t i = 1; i < count; ++i) peak = x[i] > peak ? x[i] : peak;
  for (int64_t i = 0; i < count; ++i) static_cast<float*>(call->outputs[0].data)[i] = x[i] - peak;
  *static_cast<int64_t*>(call->outputs[1].data) = count;
  return nullptr;
}

// Makes the mistake that its attribute names.
const char* describe_faulty(cuboid_node* node) {
  const char* fault = node->attribute(node, "fault")->texts[0];
  const auto is = [&](const char* name) { return std::strcmp(fault, name) == 0; };
  const cuboid_dim one = node->constant(node, 1);
  if (is("dim")) node->combine(node, one, CUBOID_DIM_ADD, {1000});
  if (is("division")) node->combine(node, one, CUBOID_DIM_FLOOR_DIVIDE, node->constant(node, 0));
  if (is("null")) node->add_output(node, nullptr);
  if (!is("no outputs")) node->add_output(node, node->inputs);
  const cuboid_launch launch{"not CUDA", "f", one, is("threads") ? 4096 : 1};
  if (is("threads") || is("source")) node->add_launch(node, &launch);
  return nullptr;
}

const char* run_faulty(const cuboid_call* /*call*/) { return "the data is too sad"; }

int setting(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : static_cast<int>(std::strtol(value, nullptr, 10));
}

}  // namespace

const cuboid_plugin* cuboid_get_plugin() {
  static const auto operators = std::to_array<cuboid_operator>({
      {"test::Peak", setting("PEAK_VERSION", 1), describe_peak, run_peak},
      {"test::PeakOnGpu", 1, describe_peak, nullptr},
      {"test::Faulty", 1, describe_faulty, run_faulty},
  });
  static const cuboid_plugin plugin{setting("PLUGIN_INTERFACE", CUBOID_PLUGIN_INTERFACE),
                                    operators.size(), operators.data()};
  return &plugin;
}
