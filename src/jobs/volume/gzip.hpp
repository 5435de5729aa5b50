#pragma once

#include <span>
#include <string>

#include "base/bytes.hpp"

namespace cuboid {

// The file's bytes, unpacked if they are gzip. Fails on a truncated or damaged stream.
Bytes read_maybe_gzipped(const std::string& path);

// Writes the parts as one gzip stream, by rename.
void write_gzipped(const std::string& path, std::span<const Bytes> parts);

}  // namespace cuboid
