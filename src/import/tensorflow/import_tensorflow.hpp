#pragma once

#include <string>

#include "base/bytes.hpp"
#include "import/import.hpp"

namespace cuboid::importer::tensorflow {

// `content` is the file at `path`: a frozen GraphDef, or a SavedModel's saved_model.pb.
ImportResult import_tensorflow(const Bytes& content, const std::string& path, bool is_saved_model,
                               const ImportOptions& options);

}  // namespace cuboid::importer::tensorflow
