#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace cuboid::cli {

// A command line of trtexec 7 to 11.
class TrtexecFlags {
 public:
  // Throws on an option that no version has.
  explicit TrtexecFlags(const std::vector<std::string>& words);

  bool has(const std::string& name) const { return values_.contains(name); }
  std::string text(const std::string& name) const;  // its last value; empty if it is not given
  double number(const std::string& name, double usual) const;
  std::vector<double> numbers(const std::string& name, const std::vector<double>& usual) const;
  // Of "name:value,'na:me':value", from every time that the flag is given.
  std::vector<std::pair<std::string, std::string>> pairs(const std::string& name) const;

  // A line for each flag that means nothing here.
  std::vector<std::string> idle_notes() const;
  std::optional<double> workspace_mib() const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

std::string trtexec_help();

}  // namespace cuboid::cli
