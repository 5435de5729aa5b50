#pragma once

#include <string>

#include "base/bytes.hpp"
#include "import/file_kind.hpp"
#include "import/import.hpp"

namespace cuboid::importer::keras {

// `content` is the file at `path`, and `kind` is one of Keras's.
ImportResult import_keras(const Bytes& content, FileKind kind, const std::string& path,
                          const ImportOptions& options);

}  // namespace cuboid::importer::keras
