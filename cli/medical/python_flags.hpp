#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace cuboid::cli {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A command line as Python's argparse reads it. There one dash may start a long name, which CLI11
// does not allow.
class PythonFlags {
 public:
  enum class Takes : uint8_t { kNothing, kOne, kOneOrNone, kSeveral };
  struct Flag {
    const char* name;
    Takes takes = Takes::kNothing;
    const char* other_name = "";
  };

  PythonFlags(std::span<const Flag> known, const std::vector<std::string>& words);

  bool has(const std::string& name) const { return given_.contains(name); }
  std::vector<std::string> values(const std::string& name) const;
  std::string value(const std::string& name, const std::string& absent) const;
  std::string needed(const std::string& name) const;
  double number(const std::string& name, double absent) const;

 private:
  std::map<std::string, std::vector<std::string>> given_;
};

}  // namespace cuboid::cli
