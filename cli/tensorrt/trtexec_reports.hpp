#pragma once

#include <string>
#include <vector>

#include "../text.hpp"
#include "output_files.hpp"
#include "trtexec_flags.hpp"

// What trtexec prints and exports, in the forms that scripts read.
namespace cuboid::cli {

std::string json_text(const Json& value, int indent = 1);

// "[12/31/2026-23:59:59] [I] text", for each line. Warnings and errors go to standard error.
void log(char level, const std::string& text);

// Both take the report of bench.
void report_times(const Json& report, const TrtexecFlags& flags, OutputFiles& files);
void report_profile(const Json& report, const TrtexecFlags& flags, OutputFiles& files);

void report_layers(const Json& layers, const TrtexecFlags& flags, OutputFiles& files);

}  // namespace cuboid::cli
