#pragma once

#include <string>

namespace cuboid::cli {

// A folder in TMPDIR that vanishes with its files, also when a signal such as Ctrl-C ends the
// process. A process has one at a time.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  // Another path at each call, with the ending of `name`.
  std::string file(const std::string& name);
  // Makes a file that lies elsewhere vanish too.
  static void adopt(const std::string& path);

 private:
  std::string path_;
  int files_ = 0;
};

}  // namespace cuboid::cli
