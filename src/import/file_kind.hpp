#pragma once

#include <cstdint>
#include <string_view>

namespace cuboid::importer {

enum class FileKind : uint8_t {
  kOnnx,  // also whatever is nothing else, for the ONNX reader to reject
  kKerasHdf5,
  kKerasArchive,
  kKerasJson,
  kGraphDef,
  kSavedModel,  // the saved_model.pb of one
  kNnUnet,      // a results folder, or one checkpoint
  kTask,        // a recipe that names several such folders
};

// Fails, saying what the file is and what to do, when it is none of these.
FileKind kind_of_file(std::string_view content);

}  // namespace cuboid::importer
