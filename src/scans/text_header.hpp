#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.hpp"
#include "scans/gzip.hpp"

// What NRRD and MetaImage share: lines of fields, and voxels behind them or in another file.
namespace cuboid {

class TextHeader {
 public:
  explicit TextHeader(Bytes file) : file_(std::move(file)) {}

  // Without its ending. Nothing at the end of the file.
  std::optional<std::string_view> next_line();
  Bytes rest() const { return file_.slice(position_, file_.size() - position_); }

  void add(const std::string& name, std::string_view value);  // fails if it has another already
  bool has(const std::string& name) const { return fields_.contains(name); }
  const std::string& at(const std::string& name) const;
  std::string word(const std::string& name) const;  // in lower case; empty if it is not there
  std::vector<double> numbers(const std::string& name, size_t count) const;
  int64_t integer(const std::string& name, int64_t lowest, int64_t highest) const;
  Extents extents(const std::string& name, size_t count) const;
  [[noreturn]] void fail_field(const std::string& name, std::string_view expected) const;

 private:
  Bytes file_;
  size_t position_ = 0;
  std::map<std::string, std::string> fields_;
};

std::vector<std::string_view> words_of(std::string_view line, std::string_view separators = " \t");
std::optional<double> real_in(std::string_view word);

// The file of voxels that a header names. Fails unless it lies in the header's own folder, so that
// a header from elsewhere cannot bring a private file into a result.
std::string detached_file(const std::string& header_path, const std::string& name);

struct StoredVoxels {
  DType type;
  Extents extents;  // the fastest axis first
  bool is_big_endian = false;
  std::optional<Packing> packing;
  bool is_text = false;
  int64_t skipped_bytes = 0;  // of what is unpacked; -1 puts the voxels at the end
  std::optional<size_t> channel_axis;

  Tensor read(const Bytes& data) const;  // [channels, k, j, i]
};

}  // namespace cuboid
