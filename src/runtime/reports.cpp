#include "runtime/reports.hpp"

#include <algorithm>

namespace cuboid {
namespace {

Json port_json(const Port& port, const Json& shape) {
  return Json::object(
      {{"name", port.name}, {"type", name_of(port.type.element)}, {"shape", shape}});
}

Json::Members layer_members(const LayerReport& layer) {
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
    items.push_back(port_json(port, Json::array(shape)));
  }
  return Json::array(items);
}

Json ports_json(const std::vector<Port>& ports, const std::vector<Extents>& extents) {
  std::vector<Json> items;
  for (size_t i = 0; i < ports.size(); ++i) {
    items.push_back(port_json(ports[i], Json::array_of(extents[i])));
  }
  return Json::array(items);
}

Json layers_json(const std::vector<LayerReport>& layers) {
  std::vector<Json> items;
  for (const LayerReport& layer : layers) items.push_back(Json::object(layer_members(layer)));
  return Json::array(items);
}

Json profile_json(const std::vector<LayerReport>& layers, const Peaks& peaks) {
  std::vector<Json> items;
  for (const LayerReport& layer : layers) {
    Json::Members members = layer_members(layer);
    members.insert(members.end(), {{"ms", layer.milliseconds},
                                   {"flops", layer.flops},
                                   {"bytes", layer.bytes},
                                   {"tflop_per_s", layer.flops / layer.milliseconds / 1e9},
                                   {"gb_per_s", layer.bytes / layer.milliseconds / 1e6}});
    if (peaks.flops_per_second > 0 && peaks.bytes_per_second > 0) {
      const double floor_ms = 1e3 * std::max(layer.flops / peaks.flops_per_second,
                                             layer.bytes / peaks.bytes_per_second);
      members.insert(members.end(),
                     {{"floor_ms", floor_ms}, {"floor_share", floor_ms / layer.milliseconds}});
    }
    items.push_back(Json::object(members));
  }
  return Json::array(items);
}

Json::Members placement_json(const Engine& engine) {
  return {{"device", engine.device->id()},
          {"device_name", engine.device->name()},
          {"precision", name_of(engine.precision)}};
}

Json steps_json(const std::vector<std::pair<std::string, std::string>>& steps) {
  std::vector<Json> items;
  for (const auto& [step, what] : steps)
    items.push_back(Json::object({{"step", step}, {"what", what}}));
  return Json::array(items);
}

Json engine_json(const Engine& engine) {
  const Signature& signature = engine.signature;
  Json::Members members = placement_json(engine);
  members.insert(members.end(), {{"inputs", ports_json(signature, signature.inputs)},
                                 {"outputs", ports_json(signature, signature.outputs)},
                                 {"weight_bytes", engine.program->weight_bytes()},
                                 {"layers", layers_json(engine.program->layers())}});
  return Json::object(members);
}

}  // namespace cuboid
