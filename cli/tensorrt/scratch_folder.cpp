#include "scratch_folder.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace cuboid::cli {
namespace {

// A list that a signal's handler may walk at any moment, so it only grows. The folder comes last.
struct Leftover {
  std::string path;
  const char* letters;
  const Leftover* next;
};
std::atomic<const Leftover*> leftovers;

void remove_leftovers() {
  for (const Leftover* each = leftovers; each != nullptr; each = each->next) {
    if (unlink(each->letters) != 0) rmdir(each->letters);
  }
}

void end_by_signal(int number) {
  remove_leftovers();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

ScratchFolder::ScratchFolder() : path_(std::filesystem::temp_directory_path() / "cuboid-XXXXXX") {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    if (std::signal(number, end_by_signal) == SIG_IGN) std::signal(number, SIG_IGN);  // as by nohup
  }
  if (mkdtemp(path_.data()) == nullptr)
    throw std::runtime_error("cannot make \"" + path_ + "\"; check TMPDIR");
  adopt(path_);
}

ScratchFolder::~ScratchFolder() { remove_leftovers(); }

std::string ScratchFolder::file(const std::string& name) {
  std::string path =
      path_ + "/" + std::to_string(files_++) + std::filesystem::path(name).extension().string();
  adopt(path);
  return path;
}

void ScratchFolder::adopt(const std::string& path) {
  auto* added = new Leftover{path, nullptr, leftovers};
  added->letters = added->path.c_str();
  leftovers = added;
}

}  // namespace cuboid::cli
