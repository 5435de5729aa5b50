#pragma once

#include <map>
#include <string>
#include <vector>

#include "recipes/label_names.hpp"

namespace cuboid {

struct EngineFile;

// The flags' names and values, as they are typed. So one recipe can lie over another.
using RecipeSettings = std::map<std::string, std::string, std::less<>>;

// A recipe as a file or an engine holds it. Each job checks its own settings.
struct RecipeDocument {
  RecipeSettings scan;
  RecipeSettings clip;
  LabelNames names;
  // What format 1 meant by leaving a key out. It holds unless some layer gives that key.
  RecipeSettings scan_defaults;
  bool names_may_be_partial = false;     // as format 1 allowed
  std::vector<RecipeDocument> previous;  // at most one: the stage whose labels this one takes
  std::vector<RecipeDocument> parts;     // stages that label what this one prepares, in its place

  void lay_over(const RecipeDocument& upper);
  std::string to_text() const;  // empty if it says nothing
};

// Of any format so far. The caller's message names the file.
RecipeDocument parse_recipe(const std::string& content);

// Empty where `file` has none. `model` is its path, for messages.
RecipeDocument stored_recipe(const EngineFile& file, const std::string& model);

}  // namespace cuboid
