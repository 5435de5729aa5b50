#include "runtime/reports.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace cuboid {
namespace {

Json port_json(const Port& port, const Json& shape) {
  return {{"name", port.name}, {"type", name_of(port.type.element)}, {"shape", shape}};
}

Json layer_members(const LayerReport& layer) {
  return {{"nodes", layer.nodes}, {"op", layer.op}, {"tactic", layer.tactic}};
}

}  // namespace

Json ports_json(const Signature& signature, const std::vector<Port>& ports) {
  std::vector<Json> items;
  for (const Port& port : ports) {
    std::vector<Json> shape;
    for (const Dim& dim : port.type.shape) {
      shape.push_back(dim.is_constant() ? Json(dim.value()) : Json(dim.to_text(signature.symbols)));
    }
    items.push_back(port_json(port, shape));
    for (const Counts::Axis& counted : signature.counts.axes) {
      if (&ports != &signature.outputs || counted.output + 1 != std::ssize(items)) continue;
      items.back()["shape"][counted.axis] =
          "<=" + port.type.shape[counted.axis].to_text(signature.symbols);
      items.back()["counted_axes"].push_back(counted.axis);
    }
    for (const TimeAxis& time : signature.time_axes) {
      if (time.port != port.name || time.is_output != (&ports == &signature.outputs)) continue;
      if (time.axis >= 0) items.back()["time_axis"] = time.axis;
      if (time.is_output) items.back()["delay"] = time.delay;
    }
  }
  return items;
}

Json ports_json(const std::vector<Port>& ports, const std::vector<Extents>& extents) {
  std::vector<Json> items;
  for (size_t i = 0; i < ports.size(); ++i) {
    items.push_back(port_json(ports[i], extents[i]));
  }
  return items;
}

Json layers_json(const std::vector<LayerReport>& layers) {
  std::vector<Json> items;
  for (const LayerReport& layer : layers) items.push_back(layer_members(layer));
  return items;
}

Json profile_json(const std::vector<LayerReport>& layers, const Peaks& peaks) {
  std::vector<Json> items;
  for (const LayerReport& layer : layers) {
    Json members = layer_members(layer);
    members.update({{"ms", layer.milliseconds},
                    {"flops", std::llround(layer.flops)},
                    {"bytes", std::llround(layer.bytes)},
                    {"tflop_per_s", layer.flops / layer.milliseconds / 1e9},
                    {"gb_per_s", layer.bytes / layer.milliseconds / 1e6}});
    if (peaks.flops_per_second > 0 && peaks.bytes_per_second > 0) {
      const double floor_ms = 1e3 * std::max(layer.flops / peaks.flops_per_second,
                                             layer.bytes / peaks.bytes_per_second);
      members.update({{"floor_ms", floor_ms}, {"floor_share", floor_ms / layer.milliseconds}});
    }
    items.push_back(members);
  }
  return items;
}

Json placement_json(const Engine& engine) {
  return {{"device", engine.device->id()},
          {"device_name", engine.device->name()},
          {"precision", name_of(engine.precision)}};
}

Json steps_json(const std::vector<std::pair<std::string, std::string>>& steps) {
  std::vector<Json> items;
  for (const auto& [step, what] : steps) items.push_back({{"step", step}, {"what", what}});
  return items;
}

Json states_json(const Signature& signature, const std::vector<State>& states) {
  std::vector<Port> ports;
  for (const State& state : states) ports.push_back(state.read);
  return ports_json(signature, ports);
}

Json engine_json(const Engine& engine) {
  const Signature& signature = engine.signature;
  Json members = placement_json(engine);
  members.update({{"inputs", ports_json(signature, signature.inputs)},
                  {"outputs", ports_json(signature, signature.outputs)},
                  {"states", states_json(signature, engine.states)},
                  {"metadata", engine.metadata},
                  {"weight_bytes", engine.program->weight_bytes()},
                  {"layers", layers_json(engine.program->layers())}});
  return members;
}

}  // namespace cuboid
