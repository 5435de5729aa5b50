#include "base/outputs.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/os/paths.hpp"

namespace cuboid {
namespace {

// Such as `mktemp` or a script leaves. Under these endings, a few words are nobody's data.
bool is_placeholder(const std::filesystem::path& path, std::string_view content) {
  constexpr size_t kShortestHeaderBytes = 64;
  const auto is_text = [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); };
  const std::set<std::string> endings = {".engine", ".nii", ".npy", ".npz", ".onnx", ".png"};
  const bool has_ending =
      endings.contains(path.extension().string()) || path.string().ends_with(".nii.gz");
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
    if (const auto facts = os::facts_of(path)) inputs_.insert(facts->identity);
  }
}

void Outputs::claim(const std::string& path, const OutputKind& kind) {
  const std::optional<os::FileFacts> old = os::facts_of(path);
  // Opening and closing a pipe would tell its reader that the output has ended.
  if (old && old->is_pipe) return;
  const AtomicFile trial(path);
  if (old && !old->is_regular) return;
  if (old && inputs_.contains(old->identity))
    fail("the output \"{}\" is also an input; choose another name", path);
  const std::filesystem::path target = trial.path();
  const auto folder = os::facts_of((target.parent_path() / ".").string());
  const Place place(folder ? folder->identity : Identity(), target.filename().string());
  if (const auto [other, is_new] = claimed_.emplace(place, path); !is_new) {
    fail("\"{}\" is named for two results{}; rename one", path,
         other->second == path ? "" : text(", once as \"{}\"", other->second));
  }
  if (old && !is_of_kind(path, kind)) {
    fail("\"{}\" is there already, and is not {}; choose another name, or delete it first", path,
         kind.name);
  }
}

}  // namespace cuboid
