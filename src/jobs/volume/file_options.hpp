#pragma once

#include <string>

namespace cuboid {

// Files that are written beside the labels. In a batch they are folders.
struct ExtraFiles {
  std::string logits;
  std::string preview;
  std::string prepared;

  bool has_scores() const { return !logits.empty(); }
};

// Which scans are read, and what is written.
struct FileOptions {
  ExtraFiles extras;
};

}  // namespace cuboid
