#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "scans/dicom/data_set.hpp"

// Finds DICOM files, and has GDCM read them in child processes.
namespace cuboid::dicom {

struct File {
  std::string path;
  std::string name;  // for messages: within the folder that was given, or empty if it was given
  DataSet header;
};

// Runs `work`, and adds the file's name to its failure.
void about(const File& file, const std::function<void()>& work);

bool has_dicom_start(std::string_view content);
bool is_dicom_file(const std::string& path);  // by its content
// Here or further in. Hidden names and links to folders are passed over.
bool holds_dicom(const std::string& folder);

struct Listing {
  std::vector<File> files;
  std::vector<std::string> strays;  // the names of files that end as those do, but are not DICOM
};

// Of one file, or of a folder. Fails on a damaged one, since it could be a slice of any series.
Listing read_headers(const std::string& path);

struct PixelSource {
  const File* file;
  int64_t frames;
  std::vector<std::pair<int64_t, int64_t>> places;  // a frame, and the slice that it becomes
};

Bytes read_pixels(const std::vector<PixelSource>& sources, int64_t slices, int64_t slice_bytes,
                  int threads);

}  // namespace cuboid::dicom
