#include "import/keras/archive.hpp"

#include <zip.h>

#include <memory>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "import/keras/data.hpp"

namespace cuboid::importer::keras {
namespace {

using Zip = std::unique_ptr<zip_t, decltype(&zip_discard)>;

[[noreturn]] void fail_as_damaged(std::string_view detail) {
  fail("this Keras archive is damaged or cut short ({}); download or save it again", detail);
}

Zip open_zip(const Bytes& content) {
  zip_source_t* source = zip_source_buffer_create(content.data(), content.size(), 0, nullptr);
  if (source == nullptr) fail(ErrorKind::kOutOfMemory, "there is no memory to open the archive");
  Zip zip(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!zip) {
    zip_source_free(source);
    fail_as_damaged("its list of members cannot be read");
  }
  return zip;
}

}  // namespace

std::optional<Bytes> read_member(const Bytes& archive, const std::string& name) {
  const Zip zip = open_zip(archive);
  // A model that was unpacked and packed again may have gained a folder.
  zip_stat_t facts;
  if (zip_stat(zip.get(), name.c_str(), 0, &facts) != 0 &&
      zip_stat(zip.get(), name.c_str(), ZIP_FL_NODIR, &facts) != 0) {
    return std::nullopt;
  }
  if (name.ends_with(".json")) check_json_size(facts.size);
  check_unpacked_size(name, static_cast<double>(facts.size));
  if (facts.size / kLargestDeflateRatio > archive.size()) {
    fail_as_damaged(text("{} has an impossible size", name));
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
      zip_fopen_index(zip.get(), facts.index, 0), zip_fclose);
  if (!member) fail_as_damaged(text("{}: {}", name, zip_strerror(zip.get())));

  const auto size = static_cast<int64_t>(facts.size);
  const std::shared_ptr<std::byte> bytes = allocate_bytes(size);
  char beyond = 0;  // libzip compares the checksum on reaching the end
  if (zip_fread(member.get(), bytes.get(), size) != size ||
      zip_fread(member.get(), &beyond, 1) != 0) {
    fail_as_damaged(text("{} does not match its size or checksum", name));
  }
  return Bytes(bytes, {bytes.get(), facts.size});
}

}  // namespace cuboid::importer::keras
