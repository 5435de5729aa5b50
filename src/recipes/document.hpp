#pragma once

#include <map>
#include <string>

#include "recipes/label_names.hpp"

namespace cuboid {

// The flags' names and values, as they are typed. So one recipe can lie over another.
using RecipeSettings = std::map<std::string, std::string, std::less<>>;

// A recipe as a file or an engine holds it. Each job checks its own settings.
struct RecipeDocument {
  RecipeSettings scan;
  RecipeSettings clip;
  LabelNames names;
  // What format 1 meant by leaving a key out. It holds unless some layer gives that key.
  RecipeSettings scan_defaults;
  bool names_may_be_partial = false;  // as format 1 allowed

  void lay_over(const RecipeDocument& upper);
  std::string to_text() const;  // empty if it says nothing
};

// Of any format so far. The caller's message names the file.
RecipeDocument parse_recipe(const std::string& content);

// Empty for what is not an engine.
RecipeDocument stored_recipe(const std::string& model);

}  // namespace cuboid
