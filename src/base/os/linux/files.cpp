#include "base/files.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/error.hpp"
#include "base/os/paths.hpp"
#include "base/os/reading.hpp"

namespace cuboid {
namespace {

using os::Descriptor;
using os::fail_io;

// A rename onto a symbolic link would replace the link, not the file that it names.
std::string through_links(const std::string& path) {
  struct stat facts{};
  if (lstat(path.c_str(), &facts) != 0 || !S_ISLNK(facts.st_mode)) return path;
  const std::string target = os::resolved(path);
  return target.empty() ? path : target;
}

std::string link_to(int descriptor) { return text("/proc/self/fd/{}", descriptor); }

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// A file without a name, of which even a killed process leaves nothing. Gives -1 where the file
// system has no such files, as on NFS, or where there is no /proc to name it through.
int open_unnamed(const std::string& folder, mode_t mode) {
  Descriptor file{
      open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode)};
  if (file.number < 0 || access(link_to(file.number).c_str(), F_OK) != 0) return -1;
  return std::exchange(file.number, -1);
}

bool is_pipe_or_device(int descriptor) {
  struct stat facts{};
  return fstat(descriptor, &facts) == 0 && !S_ISREG(facts.st_mode);
}

// The first hidden name beside `path` that `create` can take.
template <typename Create>
std::string take_temporary_name(const std::string& path, Create create) {
  for (int attempt = 0;; ++attempt) {
    std::string name = text("{}.cuboid-{}-{}.partial", folder_of(path), getpid(), attempt);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) fail_io("write", path);
  }
}

// Failures are passed over: the file starts out private, and some file systems have no permissions.
void copy_permissions(const std::string& from, const struct stat& facts, int to) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  fremovexattr(to, kAccessList);  // the folder's default one
  if (fchown(to, facts.st_uid, facts.st_gid) != 0 && fchown(to, -1, facts.st_gid) != 0) {
    // The old group's rights are not another group's.
    fchmod(to, facts.st_mode & (S_IRWXU | S_IRWXO));
    return;
  }
  std::vector<char> list(XATTR_SIZE_MAX);
  const ssize_t size = getxattr(from.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) fsetxattr(to, kAccessList, list.data(), size, 0);
  fchmod(to, facts.st_mode & ACCESSPERMS);
}

}  // namespace

int os::open_to_read(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

void os::close_file(int descriptor) { close(descriptor); }

std::optional<size_t> os::size_if_regular(int descriptor) {
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  return facts.st_size;
}

int64_t os::read_some(int descriptor, size_t offset, std::span<std::byte> bytes) {
  while (true) {
    const ssize_t got = pread(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got >= 0 || errno != EINTR) return got;
  }
}

void* os::map_to_read(int descriptor, size_t size) {
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  return start == MAP_FAILED ? nullptr : start;
}

void os::unmap(void* start, size_t size) { munmap(start, size); }

void os::drop_pages(std::span<const std::byte> mapped) {
  const size_t lead = reinterpret_cast<uintptr_t>(mapped.data()) % getpagesize();
  madvise(const_cast<std::byte*>(mapped.data()) - lead, lead + mapped.size(), MADV_DONTNEED);
}

bool is_folder(const std::string& path) {
  struct stat facts{};
  return stat(path.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode);
}

std::string file_stamp(const std::string& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return "";
  return text("{} {}.{} {}.{}", facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec,
              facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec);
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) fail(ErrorKind::kIo, "cannot write a file with an empty name");
  struct stat facts{};
  const bool replaces = stat(path_.c_str(), &facts) == 0;
  if (replaces && !S_ISREG(facts.st_mode)) {
    // A rename would replace a device such as /dev/null, so that is written in place.
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_io("write", path_);
    return;
  }
  path_ = through_links(path_);
  const mode_t mode = replaces ? 0600 : 0666;
  descriptor_ = open_unnamed(folder_of(path_), mode);
  if (descriptor_ < 0) {
    temporary_path_ = take_temporary_name(path_, [&](const char* name) {
      descriptor_ = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
      return descriptor_ >= 0;
    });
  }
  if (replaces) copy_permissions(path_, facts, descriptor_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_io("write", path_);
    bytes = bytes.subspan(written);
  }
}

void AtomicFile::resize(int64_t size) {
  if (ftruncate(descriptor_, size) != 0) fail_io("write", path_);
}

void AtomicFile::write_at(int64_t offset, std::span<const std::byte> bytes) {
  if (lseek(descriptor_, offset, SEEK_SET) < 0) fail_io("write", path_);
  write(bytes);
}

void AtomicFile::read_at(int64_t offset, std::span<std::byte> bytes) const {
  if (pread(descriptor_, bytes.data(), bytes.size(), offset) != std::ssize(bytes))
    fail_io("read back", path_);
}

void AtomicFile::stage() {
  if (descriptor_ < 0 || is_pipe_or_device(descriptor_)) return;
  // Without the sync, a power cut could leave the new name on an empty file.
  if (fdatasync(descriptor_) != 0 && errno != EINVAL) fail_io("write", path_);
  if (temporary_path_.empty()) {
    // A link cannot replace a file, so the rename is still needed.
    temporary_path_ = take_temporary_name(path_, [&](const char* name) {
      return linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail_io("write", path_);
}

void AtomicFile::commit() {
  stage();
  if (temporary_path_.empty()) return;
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_io("write", path_);
  temporary_path_.clear();
}

void write_file(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(content)));
  file.commit();
}

}  // namespace cuboid
