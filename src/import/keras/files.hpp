#pragma once

#include <string>

#include "base/bytes.hpp"
#include "import/file_kind.hpp"
#include "import/keras/model.hpp"

namespace cuboid::importer::keras {

// The model in the file at `path`, with its own weights, or those in `weights_path` if that is set.
Model load_model(const Bytes& content, FileKind kind, const std::string& path,
                 const std::string& weights_path);

}  // namespace cuboid::importer::keras
