#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/reporter.hpp"
#include "scans/dicom/files.hpp"

// Sorts the pictures of some files into the volumes that they make, and picks one.
namespace cuboid::dicom {

using Point = std::array<double, 3>;  // in LPS millimetres

double dot(const Point& a, const Point& b);
Point cross(const Point& a, const Point& b);

struct Frame {
  const File* file = nullptr;
  int64_t index = 0;  // in its file
  int64_t frames_in_file = 1;
  std::vector<double> position;     // this and the next two are empty if the file has none
  std::vector<double> orientation;  // along a row, then down a column
  std::vector<double> spacing;      // between rows, then between columns

  // The data set that has `tag` for this frame: its own groups, the shared ones, or the file's.
  const DataSet& holder(Tag tag) const;
  bool is_placed() const { return !position.empty() && !orientation.empty() && !spacing.empty(); }
  Point point() const { return {position[0], position[1], position[2]}; }
  Point direction(size_t axis) const;  // of i, j or k; one long
};

// Frames of one series, size and orientation.
struct Stack {
  std::vector<Frame> frames;
  std::string id;          // the series' number, with a suffix if others have it too
  std::string difference;  // from the others of its series

  const DataSet& header() const { return frames[0].file->header; }
};

// `series` is an id, a description or a UID. If it is empty, there must be just one volume.
Stack choose_stack(const std::vector<File>& files, const std::string& series,
                   const Reporter& reporter);

}  // namespace cuboid::dicom
