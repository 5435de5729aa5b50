#pragma once

#include <string>

#include "base/bytes.hpp"
#include "import/file_kind.hpp"
#include "import/import.hpp"
#include "import/keras/model.hpp"

namespace cuboid::importer::keras {

// `content` is the file at `path`, and `kind` is one of Keras's.
ImportResult import_keras(const Bytes& content, FileKind kind, const std::string& path,
                          const ImportOptions& options);

// `model` has its weights, and came from a file of this kind.
ImportResult import_keras(Model model, FileKind kind, const ImportOptions& options);

}  // namespace cuboid::importer::keras
