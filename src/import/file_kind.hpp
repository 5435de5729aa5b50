#pragma once

#include <string_view>

namespace cuboid::importer {

// Fails, saying what the file is and what to do, when its first bytes show that it is not ONNX.
void refuse_other_formats(std::string_view content);

}  // namespace cuboid::importer
