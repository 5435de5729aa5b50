#include "base/files.hpp"

#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <algorithm>
#include <cerrno>

#include "base/os/reading.hpp"
#include "base/os/windows/wide.hpp"

namespace cuboid {
namespace {

HANDLE handle_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

}  // namespace

bool is_folder(const std::string& path) {
  const DWORD attributes = GetFileAttributesW(os::widened(path).c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

int os::open_to_read(const std::string& path) {
  if (!is_folder(path)) return _wopen(widened(path).c_str(), _O_RDONLY | _O_BINARY | _O_NOINHERIT);
  errno = EISDIR;  // where Windows would say that access is denied
  return -1;
}

void os::close_file(int descriptor) { _close(descriptor); }

std::optional<size_t> os::size_if_regular(int descriptor) {
  const HANDLE file = handle_of(descriptor);
  LARGE_INTEGER size = {};
  if (GetFileType(file) != FILE_TYPE_DISK || !GetFileSizeEx(file, &size)) return std::nullopt;
  return size.QuadPart;
}

int64_t os::read_some(int descriptor, size_t offset, std::span<std::byte> bytes) {
  constexpr size_t kMostBytes = size_t{1} << 30;  // a count has 32 bits
  OVERLAPPED place = {};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  const auto wanted = static_cast<DWORD>(std::min(bytes.size(), kMostBytes));
  DWORD got = 0;
  if (ReadFile(handle_of(descriptor), bytes.data(), wanted, &got, &place)) return got;
  if (GetLastError() == ERROR_HANDLE_EOF) return 0;
  errno = EIO;
  return -1;
}

void* os::map_to_read(int descriptor, size_t size) {
  const HANDLE mapping =
      CreateFileMappingW(handle_of(descriptor), nullptr, PAGE_READONLY, 0, 0, nullptr);
  void* start = mapping == nullptr ? nullptr : MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size);
  const DWORD cause = GetLastError();
  if (mapping != nullptr) CloseHandle(mapping);
  if (start == nullptr) errno = cause == ERROR_NOT_ENOUGH_MEMORY ? ENOMEM : EIO;
  return start;
}

void os::unmap(void* start, size_t /*size*/) { UnmapViewOfFile(start); }

// Unlocking pages that are not locked takes them out of the working set.
void os::drop_pages(std::span<const std::byte> mapped) {
  VirtualUnlock(const_cast<std::byte*>(mapped.data()), mapped.size());
}

}  // namespace cuboid
