#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "scratch_folder.hpp"

namespace cuboid::cli {

// What an output is, and so which older file it may replace.
struct FileKind {
  std::string name;
  std::function<bool(const std::string& path)> fits;
};

FileKind engine_kind();
FileKind onnx_kind();
FileKind listing_kind();  // onnx2trt's layers
FileKind json_kind(const std::string& content, const std::string& key);

void write_in_place(const std::string& path, const std::string& content);

// The files of one run of a tool. They are drafted in the scratch folder, and take their places
// together at the end, so a failure replaces nothing.
class OutputFiles {
 public:
  explicit OutputFiles(ScratchFolder& scratch) : scratch_(scratch) {}

  void protect(const std::string& input) { inputs_.push_back(input); }
  // Throws if `path` cannot be written, or is an input, another output or a file of another kind.
  void plan(const std::string& path, const FileKind& kind);

  // Both take a path that was planned.
  std::string draft_of(const std::string& path) const { return drafts_.at(path); }
  void write(const std::string& path, const std::string& content) const;
  // Plans and writes a tensor's bytes.
  void write_raw(const std::string& path, const std::string& bytes);

  // Does the work, and then commits. The library's errors name the outputs, not their drafts.
  void commit_after(const std::function<void()>& work) const;

 private:
  // An older file's permissions are kept.
  void commit() const;

  ScratchFolder& scratch_;
  std::vector<std::string> inputs_;
  std::map<std::string, std::string> drafts_;
};

}  // namespace cuboid::cli
