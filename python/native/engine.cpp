// Engines and contexts. Tensors are bare addresses here; cuboid/_context.py has checked them.
#include "native.hpp"

namespace cuboid::python {
namespace {

using Addresses = std::vector<uintptr_t>;
using Shapes = std::vector<std::vector<int64_t>>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <typename Pointer>
std::vector<Pointer> pointers(const Addresses& addresses) {
  std::vector<Pointer> result;
  for (const uintptr_t address : addresses) result.push_back(reinterpret_cast<Pointer>(address));
  return result;
}

Engine open_engine(nb::handle path, nb::handle call) {
  return Call(call).perform(
      [file = from_bytes(path)](const Options& options) { return Engine(file, options); });
}

// Returns the outputs' shapes.
Shapes bind_shapes(Context& context, const Shapes& inputs) {
  context.bind(inputs);
  Shapes outputs;
  for (const TensorInfo& output : context.outputs()) outputs.push_back(output.shape);
  return outputs;
}

Shapes result_shapes(const Context& context) {
  Shapes shapes;
  for (const TensorInfo& result : context.results()) shapes.push_back(result.shape);
  return shapes;
}

void run_on_host(Context& context, const Addresses& inputs, const Addresses& outputs) {
  context.run(pointers<const void*>(inputs), pointers<void*>(outputs));
}

void enqueue(Context& context, const Addresses& inputs, const Addresses& outputs,
             uintptr_t stream) {
  context.enqueue(pointers<const void*>(inputs), pointers<void*>(outputs),
                  reinterpret_cast<void*>(stream));
}

void finish(Context& context, uintptr_t stream) { context.finish(reinterpret_cast<void*>(stream)); }

}  // namespace

void define_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine").def("describe", [](const Engine& engine) {
    return to_bytes(engine.describe());
  });
  module.def("open_engine", open_engine);

  nb::class_<Context>(module, "Context")
      .def("bind", bind_shapes, WithoutGil())
      .def("reset", &Context::reset)
      .def("run", run_on_host, WithoutGil())
      .def("enqueue", enqueue, WithoutGil())
      .def("results", result_shapes)
      .def("finish", finish, WithoutGil());
  module.def("create_context", [](const Engine& engine) { return Context(engine); }, WithoutGil());
}

}  // namespace cuboid::python
