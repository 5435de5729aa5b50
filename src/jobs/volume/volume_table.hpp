#pragma once

#include <map>
#include <string>

#include "base/json.hpp"
#include "base/outputs.hpp"

namespace cuboid {

// A CSV file with a row for each label of each label map.
class VolumeTable {
 public:
  static void claim(Outputs& outputs, const std::string& path);
  static VolumeTable read(const std::string& path);  // empty if it is not there

  // `labels` is the list of a case's report.
  void set(const std::string& label_map, const Json& labels);
  // False if `other` has no rows for it.
  bool copy(const std::string& label_map, const VolumeTable& other);
  std::string to_text() const;

 private:
  std::map<std::string, std::string> rows_;  // by their first field
};

}  // namespace cuboid
