#pragma once

#include <map>
#include <string>

namespace cuboid {

// The flags of a recipe for clips, by name, with their values as typed.
using ClipSettings = std::map<std::string, std::string, std::less<>>;

// How videos are read. No recipe holds these, since they say nothing of the model.
struct ReadingOptions {
  double frame_rate = 0;  // of pictures that carry no times; 0 if unknown
  bool allows_damage = false;
};

struct ClassifyOptions {
  ClipSettings clip;
  ReadingOptions reading;
  int top = 5;
  double every_seconds = 0;
  std::string labels;
  std::string dump;
};

}  // namespace cuboid
