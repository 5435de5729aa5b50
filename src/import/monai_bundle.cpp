#include "import/monai_bundle.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/files.hpp"
#include "base/printable.hpp"

namespace cuboid::importer {
namespace {

namespace fs = std::filesystem;

bool is_bundle(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(
      std::initializer_list<const char*>{"inference.json", "inference.yaml", "inference.yml"},
      [&](const char* name) { return fs::exists(folder / "configs" / name, ignored); });
}

// An ONNX file among its models is a model like any other.
bool is_config_or_weights(const fs::path& file) {
  const fs::path folder = file.parent_path().filename();
  return (folder == "configs" && (file.stem() == "inference" || file.stem() == "metadata")) ||
         (folder == "models" && (file.extension() == ".pt" || file.extension() == ".ts"));
}

std::string for_shell(const std::string& path) {
  std::string word = path.starts_with('-') ? "./" + path : path;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-+").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

void refuse_monai_bundle(const std::string& path) {
  fs::path folder = path;
  if (!is_folder(path)) {
    std::error_code ignored;
    const fs::path file = fs::absolute(path, ignored).lexically_normal();
    if (!is_config_or_weights(file)) return;
    folder = file.parent_path().parent_path();
  }
  if (!is_bundle(folder)) return;
  fail_with_lines(
      ErrorKind::kUnsupported,
      {text(
           "{}: a MONAI bundle's network is Python code; make an engine of it once, and give that:",
           path),
       text("  python -m cuboid.monai {} -o net.engine", for_shell(folder.string())),
       "That runs the bundle's code, so do it only if you trust the bundle."});
}

}  // namespace cuboid::importer
