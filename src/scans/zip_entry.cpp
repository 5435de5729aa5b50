#include "scans/zip_entry.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kLocalMagic = "PK\3\4";
constexpr size_t kChecksumOffset = 14;
constexpr size_t kNameOffset = 30;
constexpr uint16_t kZip64Version = 45;
// Of 1980. NumPy gives its archives the first, and those may hold more than scores.
constexpr uint16_t kSecondDay = 0x22;

template <typename... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

// Sizes always stand here, where they have 64 bits.
std::string wide_sizes(const ZipEntry& entry) {
  return packed(uint16_t{1}, uint16_t{16}, entry.size, entry.size);
}

// What the entry's own header and the directory's have in common. Flags, method and time are 0.
std::string facts(const ZipEntry& entry) {
  return packed(kZip64Version, uint16_t{0}, uint16_t{0}, uint16_t{0}, kSecondDay, entry.checksum,
                UINT32_MAX, UINT32_MAX, static_cast<uint16_t>(entry.name.size()),
                static_cast<uint16_t>(wide_sizes(entry).size()));
}

}  // namespace

std::string ZipEntry::start() const {
  return std::string(kLocalMagic) + facts(*this) + name + wide_sizes(*this);
}

std::string ZipEntry::end() const {
  constexpr size_t kZeroBytes = 14;  // no comment, disk or attributes, and the offset 0
  constexpr int64_t kWideEndBytes = 44;
  const std::string directory = "PK\1\2" + packed(kZip64Version) + facts(*this) +
                                std::string(kZeroBytes, '\0') + name + wide_sizes(*this);
  const int64_t offset = std::ssize(start()) + size;
  const int64_t length = std::ssize(directory);
  const std::string wide_end =
      "PK\6\6" + packed(kWideEndBytes, kZip64Version, kZip64Version, int64_t{0}, int64_t{1},
                        int64_t{1}, length, offset);
  const std::string locator = "PK\6\7" + packed(uint32_t{0}, offset + length, uint32_t{1});
  const std::string narrow_end =
      "PK\5\6" + packed(uint32_t{0}, uint16_t{1}, uint16_t{1}, static_cast<uint32_t>(length),
                        UINT32_MAX, uint16_t{0});
  return directory + wide_end + locator + narrow_end;
}

bool ZipEntry::opens(std::string_view file) const {
  return file.starts_with(start().substr(0, kChecksumOffset)) && file.size() > kNameOffset &&
         file.substr(kNameOffset).starts_with(name);
}

}  // namespace cuboid
