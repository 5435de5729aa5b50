#include "base/os/paths.hpp"

#include <glob.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace cuboid::os {

std::optional<FileFacts> facts_of(const std::string& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return std::nullopt;
  return FileFacts{.identity = {facts.st_dev, facts.st_ino},
                   .is_regular = S_ISREG(facts.st_mode),
                   .is_pipe = S_ISFIFO(facts.st_mode)};
}

std::string resolved(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : "";
}

std::vector<std::string> matches(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char c : folder) {
    if (std::string_view("\\*?[").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  glob_t found = {};
  glob((escaped + "/" + pattern).c_str(), 0, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::string make_private_folder(const std::string& start) {
  std::string path = start + "XXXXXX";
  return mkdtemp(path.data()) != nullptr ? path : "";
}

}  // namespace cuboid::os
