#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "cuboid/cuboid.hpp"
#include "flags.hpp"

namespace cuboid::cli {

// A command is one call of the library, with flags before it and text after it.
struct Command {
  const char* name;
  const char* about;
  void (*declare)(Flags& flags);
  std::string (*call)(const Arguments& arguments, Options& options);  // gives the JSON report
  std::string (*text)(const Arguments& arguments, const nlohmann::json& report);
  bool (*failed)(const nlohmann::json& report) = nullptr;             // though there is a report
  std::string (*result_text)(const nlohmann::json& entry) = nullptr;  // of a timeline
  bool takes_model = true;
};

std::vector<Command> engine_commands();
std::vector<Command> model_commands();
std::vector<Command> selftest_commands();
std::vector<Command> video_commands();
std::vector<Command> volume_commands();

void declare_recipe(Flags& flags);
void declare_clip_recipe(Flags& flags);

}  // namespace cuboid::cli
