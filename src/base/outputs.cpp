#include "base/outputs.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"

namespace cuboid {
namespace {

// Such as `mktemp` or a script leaves. Under these endings, a few words are nobody's data.
bool is_placeholder(const std::filesystem::path& path, std::string_view content) {
  constexpr size_t kShortestHeaderBytes = 64;
  const auto is_text = [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); };
  const std::set<std::string> endings = {".engine", ".nii", ".npy", ".npz", ".onnx", ".png"};
  const bool has_ending = endings.contains(path.extension()) || path.string().ends_with(".nii.gz");
  return content.empty() || (has_ending && content.size() < kShortestHeaderBytes &&
                             std::ranges::all_of(content, is_text));
}

bool is_of_kind(const std::string& path, const OutputKind& kind) {
  const Bytes content = map_file(path);
  try {
    return is_placeholder(path, content.chars()) || kind.recognises(content);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Outputs::Outputs(const std::vector<std::string>& inputs) {
  for (const std::string& path : inputs) {
    struct stat facts{};
    if (stat(path.c_str(), &facts) == 0) inputs_.emplace(facts.st_dev, facts.st_ino);
  }
}

void Outputs::claim(const std::string& path, const OutputKind& kind) {
  struct stat facts{};
  const bool exists = stat(path.c_str(), &facts) == 0;
  // Opening and closing a pipe would tell its reader that the output has ended.
  if (exists && S_ISFIFO(facts.st_mode)) return;
  const AtomicFile trial(path);
  if (exists && !S_ISREG(facts.st_mode)) return;
  if (exists && inputs_.contains({facts.st_dev, facts.st_ino}))
    fail("the output \"{}\" is also an input; choose another name", path);
  const std::filesystem::path target = trial.path();
  stat((target.parent_path() / ".").c_str(), &facts);
  const Place place({facts.st_dev, facts.st_ino}, target.filename());
  if (const auto [other, is_new] = claimed_.emplace(place, path); !is_new) {
    fail("\"{}\" is named for two results{}; rename one", path,
         other->second == path ? "" : text(", once as \"{}\"", other->second));
  }
  if (exists && !is_of_kind(path, kind)) {
    fail("\"{}\" is there already, and is not {}; choose another name, or delete it first", path,
         kind.name);
  }
}

}  // namespace cuboid
