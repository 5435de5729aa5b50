#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace cuboid::importer::keras {

// One member of a .keras file, which is a zip archive, after its checksum has held.
// A name that ends in ".json" is held to the limit for that.
std::optional<Bytes> read_member(const Bytes& archive, const std::string& name);

}  // namespace cuboid::importer::keras
