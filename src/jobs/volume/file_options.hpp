#pragma once

#include <string>
#include <vector>

namespace cuboid {

// Files that are written beside the labels. In a batch they are folders.
struct ExtraFiles {
  std::string logits;
  std::string probabilities;
  std::string preview;
  std::string prepared;
  std::string masks;  // a folder, with a file for each label

  bool has_scores() const { return !logits.empty() || !probabilities.empty(); }
};

// These are for a folder of scans.
struct BatchOptions {
  std::string labels_ending;  // empty: as each scan's format has it
  std::string scores_ending;
  bool resume = false;
  int part = 0;  // takes every `parts`-th case, from this one
  int parts = 1;
};

// Which scans are read, and what is written.
struct FileOptions {
  std::vector<std::string> series;  // of DICOM: one for all channels, or one for each
  int threads = 0;                  // that decode it; 0 means all
  ExtraFiles extras;
  std::string volumes;  // a table
  BatchOptions batch;
};

}  // namespace cuboid
