#pragma once

#include <string>

#include "base/bytes.hpp"
#include "import/import.hpp"

namespace cuboid::importer::onnx {

// `path` is where `content` came from; external data lies beside it.
ImportResult import_onnx(const Bytes& content, const std::string& path,
                         const ImportOptions& options);

}  // namespace cuboid::importer::onnx
