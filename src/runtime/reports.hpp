#pragma once

#include <vector>

#include "base/json.hpp"
#include "runtime/engine.hpp"

// The parts that the JSON reports share. Their keys are public: docs/command.md lists them.
namespace cuboid {

// An extent is a number, or the text of what it depends on.
Json ports_json(const Signature& signature, const std::vector<Port>& ports);
Json ports_json(const std::vector<Port>& ports, const std::vector<Extents>& extents);

Json layers_json(const std::vector<LayerReport>& layers);
Json profile_json(const std::vector<LayerReport>& layers, const Peaks& peaks);

// Where an engine runs: "device", "device_name" and "precision".
Json placement_json(const Engine& engine);

// What a job applied: each "step", and "what" it did.
Json steps_json(const std::vector<std::pair<std::string, std::string>>& steps);

Json states_json(const Signature& signature, const std::vector<State>& states);
Json engine_json(const Engine& engine);

}  // namespace cuboid
