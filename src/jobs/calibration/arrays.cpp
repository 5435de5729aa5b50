#include "jobs/calibration/arrays.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "jobs/arrays/run.hpp"

namespace cuboid {
namespace {

// An array as `count` inputs of `extents`.
struct Stack {
  Tensor array;
  Extents extents;
  int64_t count = 1;

  // A lone input serves every sample.
  Tensor item(int64_t index) const {
    const size_t size = element_count(extents) * size_bytes(array.type());
    return {array.type(), extents, array.bytes().slice(count == 1 ? 0 : index * size, size)};
  }
};

Stack stack_of(const Tensor& array, const Shape& wanted) {
  Stack stack{array, array.extents()};
  Extents& extents = stack.extents;
  if (extents.size() == wanted.size() + 1) {
    stack.count = extents[0];
    extents.erase(extents.begin());
  } else if (extents.size() + 1 == wanted.size()) {
    extents.insert(extents.begin(), 1);
  } else if (extents.size() == wanted.size() && !extents.empty()) {
    const int64_t batch = wanted[0].is_constant() ? wanted[0].value() : 1;
    if (batch == 0 || extents[0] < batch) return stack;
    stack.count = extents[0] / batch;
    extents[0] = batch;
  }
  return stack;
}

std::vector<calibration::Sample> split(const std::vector<Tensor>& arrays,
                                       const Signature& signature) {
  std::vector<Stack> stacks;
  int64_t count = 1;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Stack& stack = stacks.emplace_back(stack_of(arrays[i], signature.inputs[i].type.shape));
    if (stack.count != 1 && count != 1 && stack.count != count)
      fail("it has {} samples for \"{}\", but {} for another input", stack.count,
           signature.inputs[i].name, count);
    if (stack.count != 1) count = stack.count;
  }
  std::vector<Extents> extents;
  for (const Stack& stack : stacks) extents.push_back(stack.extents);
  bind_symbols(signature, extents);
  std::vector<calibration::Sample> samples(count);
  for (int64_t i = 0; i < count; ++i) {
    for (const Stack& stack : stacks) samples[i].push_back(stack.item(i));
  }
  return samples;
}

}  // namespace

std::vector<calibration::Sample> samples_in(const std::string& path, const Graph& graph,
                                            const Reporter& reporter) {
  try {
    const std::vector<Tensor> arrays = feed(graph, {{.path = path}}, {.reporter = reporter}).inputs;
    if (std::ranges::count(arrays, 0, &Tensor::count) == std::ssize(arrays))
      fail("it has no elements");
    return split(arrays, graph.signature());
  } catch (const Error& error) {
    fail(error.kind(), "cannot calibrate on \"{}\": {}", path, error.what());
  }
}

}  // namespace cuboid
