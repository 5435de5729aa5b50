#include <algorithm>

#include <nlohmann/json.hpp>
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "base/checked.hpp"
#include "runtime/context.hpp"
#include "runtime/reports.hpp"

using namespace cuboid;
using namespace cuboid::api;

struct cuboid_context {
  Context context;
};

namespace {

static_assert(CUBOID_FLOAT32 == static_cast<int>(DType::kF32) &&
              CUBOID_INT8 == static_cast<int>(DType::kI8) &&
              CUBOID_BOOL == static_cast<int>(DType::kBool));

std::vector<Extents> known_extents(const std::vector<Port>& ports) {
  std::vector<Extents> all;
  for (const Port& port : ports) {
    Extents& extents = all.emplace_back();
    for (const Dim& dim : port.type.shape) extents.push_back(dim.is_constant() ? dim.value() : -1);
  }
  return all;
}

std::vector<Extents> known_output_extents(const Signature& signature) {
  std::vector<Extents> all = known_extents(signature.outputs);
  for (const Counts::Axis& counted : signature.counts.axes) all[counted.output][counted.axis] = -1;
  return all;
}

void describe(const std::vector<Port>& ports, const std::vector<Extents>& all_extents, size_t index,
              cuboid_tensor_info* info) {
  if (index >= ports.size()) fail("the index is {}, but there are {} tensors", index, ports.size());
  const DType type = ports[index].type.element;
  const Extents& extents = all_extents[index];
  const bool is_known = std::ranges::count(extents, -1) == 0;
  *required(info, "info") = {
      .name = ports[index].name.c_str(),
      .type = static_cast<cuboid_type>(type),
      .shape = {extents.data(), extents.size()},
      .size_bytes = is_known ? checked_multiply(element_count(extents), size_bytes(type)) : -1};
}

Bindings bindings_of(const void* const* inputs, size_t input_count, void* const* outputs,
                     size_t output_count) {
  return {required(inputs, input_count, "inputs"), required(outputs, output_count, "outputs")};
}

}  // namespace

cuboid_engine::cuboid_engine(std::shared_ptr<const Engine> loaded)
    : engine(std::move(loaded)),
      device(engine->device->id()),
      input_extents(known_extents(engine->signature.inputs)),
      output_extents(known_output_extents(engine->signature)) {}

cuboid_status cuboid_engine_open_memory(const void* data, size_t size,
                                        const cuboid_options* options, cuboid_engine** engine) {
  // In a folder that is not there, so that no stray file passes for one that the model names.
  constexpr const char* kPath = "<memory>/model";
  cuboid_options all;
  const cuboid_status status = guarded([&] {
    *required(engine, "result") = nullptr;
    all = or_defaults(options);
    all.build.memory_files[kPath] = required(static_cast<const std::byte*>(data), size, "data");
  });
  return status == CUBOID_OK ? cuboid_engine_open(kPath, &all, engine) : status;
}

void cuboid_engine_destroy(cuboid_engine* engine) { delete engine; }

const char* cuboid_engine_device(const cuboid_engine* engine) {
  return engine != nullptr ? engine->device.c_str() : "";
}

size_t cuboid_engine_input_count(const cuboid_engine* engine) {
  return engine != nullptr ? engine->input_extents.size() : 0;
}

size_t cuboid_engine_output_count(const cuboid_engine* engine) {
  return engine != nullptr ? engine->output_extents.size() : 0;
}

cuboid_status cuboid_engine_input(const cuboid_engine* engine, size_t index,
                                  cuboid_tensor_info* info) {
  return guarded([&] {
    const cuboid_engine& self = *required(engine, "engine");
    describe(self.engine->signature.inputs, self.input_extents, index, info);
  });
}

cuboid_status cuboid_engine_output(const cuboid_engine* engine, size_t index,
                                   cuboid_tensor_info* info) {
  return guarded([&] {
    const cuboid_engine& self = *required(engine, "engine");
    describe(self.engine->signature.outputs, self.output_extents, index, info);
  });
}

cuboid_status cuboid_engine_describe(const cuboid_engine* engine, char** report) {
  return reporting(report, [&] { return engine_json(*required(engine, "engine")->engine); });
}

cuboid_status cuboid_context_create(const cuboid_engine* engine, cuboid_context** context) {
  return creating(context, [&] {
    const cuboid_engine& owner = *required(engine, "engine");
    auto created = std::make_unique<cuboid_context>(cuboid_context{Context(owner.engine)});
    const auto is_fixed = [](const Port& port) { return is_static(port.type.shape); };
    if (std::ranges::all_of(owner.engine->signature.inputs, is_fixed)) {
      created->context.bind(owner.input_extents);
    }
    return created;
  });
}

void cuboid_context_destroy(cuboid_context* context) { delete context; }

cuboid_status cuboid_context_bind(cuboid_context* context, const cuboid_shape* shapes,
                                  size_t count) {
  return guarded([&] {
    std::vector<Extents> all;
    for (const cuboid_shape& shape : required(shapes, count, "shapes")) {
      const auto extents = required(shape.extents, shape.rank, "extents");
      all.emplace_back(extents.begin(), extents.end());
    }
    required(context, "context")->context.bind(all);
  });
}

cuboid_status cuboid_context_input(const cuboid_context* context, size_t index,
                                   cuboid_tensor_info* info) {
  return guarded([&] {
    const Context& self = required(context, "context")->context;
    describe(self.engine().signature.inputs, self.input_extents(), index, info);
  });
}

cuboid_status cuboid_context_output(const cuboid_context* context, size_t index,
                                    cuboid_tensor_info* info) {
  return guarded([&] {
    const Context& self = required(context, "context")->context;
    describe(self.engine().signature.outputs, self.output_extents(), index, info);
  });
}

cuboid_status cuboid_context_result(const cuboid_context* context, size_t index,
                                    cuboid_tensor_info* info) {
  return guarded([&] {
    const Context& self = required(context, "context")->context;
    describe(self.engine().signature.outputs, self.result_extents(), index, info);
  });
}

cuboid_status cuboid_context_reset(cuboid_context* context) {
  return guarded([&] { required(context, "context")->context.reset(); });
}

cuboid_status cuboid_context_run(cuboid_context* context, const void* const* inputs,
                                 size_t input_count, void* const* outputs, size_t output_count) {
  return guarded([&] {
    const Bindings bindings = bindings_of(inputs, input_count, outputs, output_count);
    required(context, "context")->context.run(bindings);
  });
}

cuboid_status cuboid_context_enqueue(cuboid_context* context, const void* const* inputs,
                                     size_t input_count, void* const* outputs, size_t output_count,
                                     void* stream) {
  return guarded([&] {
    const Bindings bindings = bindings_of(inputs, input_count, outputs, output_count);
    required(context, "context")->context.enqueue(bindings, stream);
  });
}

cuboid_status cuboid_context_finish(cuboid_context* context, void* stream) {
  return guarded([&] { required(context, "context")->context.finish(stream); });
}
