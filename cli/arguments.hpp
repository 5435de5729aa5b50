#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace cuboid::cli {

constexpr int kSuccess = 0;
constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

struct Command;

struct Arguments {
  const Command* command = nullptr;
  std::string model;
  std::vector<std::string> files;  // what follows the model
  std::string output;
  std::vector<std::pair<std::string, std::string>> options;  // keys and values of the C API
  bool json = false;
  bool quiet = false;
};

// Or the status to end with, after it has printed help or an error.
std::variant<Arguments, int> parse_arguments(int count, const char* const* words);

}  // namespace cuboid::cli
