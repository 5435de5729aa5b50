#pragma once

#include <string>

#include "base/json.hpp"
#include "builder/options.hpp"
#include "import/import.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {

// Whether a model can be imported, with every node that cannot.
Json check_model(const std::string& path, const BuildOptions& options);

// The inputs, outputs, plans and layers of a model or an engine file. Uses a GPU only when the
// options name one.
Json inspect(const std::string& path, const BuildOptions& options);

Json problem_json(const ImportProblem& problem);
Signature only_inputs(const Signature& signature);  // of a model that has problems
Json signature_json(const std::string& format, const Signature& signature);
Json engine_file_json(const EngineFile& file);

}  // namespace cuboid
