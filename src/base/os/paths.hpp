#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cuboid::os {

struct FileFacts {
  std::pair<uint64_t, uint64_t> identity;  // the same under each of its names
  bool is_regular;
  bool is_pipe;
};

// Empty when nothing is there. Links are followed.
std::optional<FileFacts> facts_of(const std::string& path);
inline bool exists(const std::string& path) { return facts_of(path).has_value(); }

// Absolute, and past every link. Empty when nothing is there.
std::string resolved(const std::string& path);

// What lies in `folder` under a relative `pattern`, in which * stands for any part of a name.
std::vector<std::string> matches(const std::string& folder, const std::string& pattern);

// A new folder, for this user alone, whose path starts with `start`. Empty if none can be made.
std::string make_private_folder(const std::string& start);

}  // namespace cuboid::os
