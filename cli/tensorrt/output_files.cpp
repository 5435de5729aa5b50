#include "output_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <tuple>

#include "../console.hpp"
#include "../text.hpp"
#include "cuboid/cuboid.hpp"

namespace cuboid::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHeadBytes = 1 << 16;

[[noreturn]] void fail_to_write(const std::string& path, int cause = errno) {
  throw std::runtime_error("cannot write \"" + path +
                           "\": " + std::generic_category().message(cause));
}

std::string head_of(const std::string& path, size_t bytes = kHeadBytes) {
  std::string head(bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  head.resize(file.read(head.data(), std::ssize(head)).gcount());
  return head;
}

// A rename onto a symbolic link would replace the link, not the file that it names.
fs::path real_path(const std::string& path) {
  std::error_code failure;
  fs::path real = fs::weakly_canonical(fs::absolute(path), failure);
  if (failure) fail_to_write(path, failure.value());
  return real;
}

bool is_pipe_or_device(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

bool are_one_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored) || real_path(a) == real_path(b);
}

// `target` stands for `path`. A file is given the permissions of the one that lies there.
void copy_into(const std::string& draft, int target, const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(fdopen(target, "wb"), std::fclose);
  if (!file) fail_to_write(path);
  if (struct stat old{}; stat(path.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    // Another group must not inherit the rights of the old one.
    const bool keeps_group = fchown(target, -1, old.st_gid) == 0;
    if (fchmod(target, old.st_mode & (keeps_group ? 0777 : 0707)) != 0) fail_to_write(path);
  }
  std::ifstream source(draft, std::ios::binary);
  for (std::array<char, kHeadBytes> block{};
       source.read(block.data(), block.size()).gcount() > 0;) {
    if (std::fwrite(block.data(), source.gcount(), 1, file.get()) != 1) fail_to_write(path);
  }
  if (!source.eof() || std::fflush(file.get()) != 0 || (fdatasync(target) != 0 && errno != EINVAL))
    fail_to_write(path);
}

}  // namespace

FileKind engine_kind() {
  return {"a cuboid engine",
          [](const std::string& path) { return head_of(path).starts_with("\211CUBOID\n"); }};
}

FileKind onnx_kind() {
  return {"an ONNX model", [](const std::string& path) {
            try {
              return word(Json::parse(check(path)).at("format")).starts_with("ONNX");
            } catch (const Error&) {
              return false;
            }
          }};
}

FileKind listing_kind() {
  return {"a list of layers", [](const std::string& path) {
            const std::string head = head_of(path);
            const std::string line = head.substr(0, head.find('\n'));
            const size_t arrow = line.find("] -> ");
            return printable(line) == line && arrow != std::string::npos && line.find(": ") < arrow;
          }};
}

FileKind json_kind(const std::string& content, const std::string& key) {
  return {"trtexec's JSON of " + content, [key](const std::string& path) {
            // The key is one of the first object's own.
            const std::string head = head_of(path);
            const size_t start = head.find_first_not_of("[ \r\n\t");
            return start != std::string::npos && head[start] == '{' &&
                   head.find('"' + key + '"') < head.find_first_of("{}", start + 1);
          }};
}

void write_in_place(const std::string& path, const std::string& content) {
  std::ofstream file(path, std::ios::binary);
  file << content;
  file.close();
  if (!file) fail_to_write(path);
}

void OutputFiles::plan(const std::string& path, const FileKind& kind) {
  if (!is_pipe_or_device(path)) {
    const auto refuse = [&](const std::string& reason) {
      throw std::invalid_argument("the output \"" + path + "\" " + reason +
                                  "; choose another name");
    };
    for (const std::string& input : inputs_) {
      if (are_one_file(path, input)) refuse("is also an input");
    }
    for (const auto& [other, draft] : drafts_) {
      if (are_one_file(path, other)) refuse("is also another output");
    }
    const fs::path real = real_path(path);
    if (!real.has_filename() || fs::is_directory(real)) fail_to_write(path, EISDIR);
    if (access((real.parent_path() / ".").c_str(), W_OK) != 0) fail_to_write(path);
    if (fs::exists(real) && !fs::is_empty(real) && !kind.fits(path))
      refuse("would replace a file that is not " + kind.name);
  }
  drafts_[path] = scratch_.file(path);
}

void OutputFiles::write(const std::string& path, const std::string& content) const {
  write_in_place(draft_of(path), content);
}

void OutputFiles::write_raw(const std::string& path, const std::string& bytes) {
  const auto has_its_size = [&](const std::string& old) {
    return fs::file_size(old) == bytes.size();
  };
  // An input that an earlier run dumped may be loaded, and dumped again.
  if (fs::is_regular_file(path) && drafts_.count(path) == 0 && has_its_size(path) &&
      head_of(path, bytes.size()) == bytes)
    return;
  plan(path, {"a tensor of its size", has_its_size});
  write(path, bytes);
}

void OutputFiles::commit_after(const std::function<void()>& work) const {
  try {
    work();
  } catch (const Error& error) {
    std::string message = error.what();
    for (const auto& [path, draft] : drafts_) {
      if (const size_t at = message.find('"' + draft + '"'); at != std::string::npos)
        message.replace(at + 1, draft.size(), printable(path));
    }
    throw Error(error.status(), message.c_str());
  }
  commit();
}

void OutputFiles::commit() const {
  // All that can fill a disk comes before the first rename.
  std::vector<std::tuple<std::string, fs::path, std::string>> ready;
  for (const auto& [path, draft] : drafts_) {
    if (!fs::exists(draft)) continue;  // as the times are when inference is skipped
    if (is_pipe_or_device(path)) {
      std::fflush(stdout);
      copy_into(draft, open(path.c_str(), O_WRONLY | O_CLOEXEC), path);
      continue;
    }
    const fs::path real = real_path(path);
    const std::string beside = real.parent_path() / (".cuboid-" + std::to_string(getpid()) + "-" +
                                                     std::to_string(ready.size()) + ".partial");
    const int target = open(beside.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            fs::exists(real) ? 0600 : 0666);
    if (target < 0) fail_to_write(path);
    ScratchFolder::adopt(beside);
    copy_into(draft, target, path);
    ready.emplace_back(beside, real, path);
  }
  for (const auto& [beside, real, path] : ready) {
    if (std::rename(beside.c_str(), real.c_str()) != 0) fail_to_write(path);
  }
}

}  // namespace cuboid::cli
