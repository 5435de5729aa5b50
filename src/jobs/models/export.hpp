#pragma once

#include <string>
#include <vector>

#include "jobs/arrays/run.hpp"
#include "jobs/models/options.hpp"

namespace cuboid {

// Writes standard ONNX, once it has given the model's results on `files`, or on random inputs.
Json export_model(const std::string& source, const std::vector<InputFile>& files,
                  const std::string& output_path, const ModelOptions& model_options,
                  const BuildOptions& options);

// What a version of TensorRT refuses in a model, and whether export_model() mends it.
Json check_for_tensorrt(const std::string& source, exporter::Target target,
                        const BuildOptions& options);

// Adds a model to a repository of Triton Inference Server, which is made if it is not there.
Json export_for_triton(const std::string& source, const std::string& repository,
                       const BuildOptions& options);

}  // namespace cuboid
