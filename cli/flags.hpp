#pragma once

#include <string>

#include "arguments.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace cuboid::cli {

// Declares the flags of one command. A flag becomes the C API's option of the same name, and the
// library checks its value.
class Flags {
 public:
  // Declares the flags that every command has, and perhaps the model with its own.
  Flags(CLI::App& command, Arguments& arguments, bool takes_model);

  Flags& placement();
  Flags& inputs();
  Flags& output(const char* about);
  Flags& files(const char* name, const char* about);  // what follows the model
  Flags& group(const char* heading);                  // of the flags that follow
  Flags& value(const std::string& key, const char* form, const char* about);
  Flags& list(const std::string& key, const char* form, const char* about);  // may be repeated
  // --key means --key=true, and --no-key means --key=false.
  Flags& toggle(const std::string& flag, const char* about);

 private:
  void model();
  CLI::Option* option(const std::string& key, const char* form, const char* about,
                      const char* aliases = "");

  CLI::App& app_;
  Arguments& arguments_;
};

}  // namespace cuboid::cli
