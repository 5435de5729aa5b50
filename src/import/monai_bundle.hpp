#pragma once

#include <string>

namespace cuboid::importer {

// A bundle's network is Python code. Given its folder, its config or its weights, this fails with
// the command that makes an engine of it.
void refuse_monai_bundle(const std::string& path);

}  // namespace cuboid::importer
