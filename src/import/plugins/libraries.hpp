#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/plugin.hpp"

struct cuboid_operator;

namespace cuboid::importer {

struct PluginOperator {
  const cuboid_operator* functions = nullptr;
  std::string library;  // the file's name
};

// The operators of the libraries that the user named. The libraries stay loaded, since engines keep
// pointers to their code.
class Plugins {
 public:
  explicit Plugins(const std::vector<std::string>& paths);

  const PluginOperator* find(std::string_view name) const;

  // Gives the CPU code to each plugin node of a graph that was read from an engine file.
  void attach_to(const Graph& graph) const;

 private:
  void load(const std::string& path);

  std::map<std::string, PluginOperator, std::less<>> operators_;
};

}  // namespace cuboid::importer
