#pragma once

#include <string>

#include "flags.hpp"
#include "text.hpp"

namespace cuboid::cli {

// The scans that segment reads, and the files that it writes.
void declare_scan_files(Flags& flags);

// The last lines of a folder's report.
std::string batch_text(const Json& report);

}  // namespace cuboid::cli
