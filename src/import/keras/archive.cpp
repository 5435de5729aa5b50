#include "import/keras/archive.hpp"

#include "import/common/zip_archive.hpp"
#include "import/keras/data.hpp"

namespace cuboid::importer::keras {

std::optional<Bytes> read_member(const Bytes& archive, const std::string& name) {
  const ZipArchive zip(archive, "Keras archive");
  // A model that was unpacked and packed again may have gained a folder.
  const auto member = zip.find_in_any_folder(name);
  if (!member) return std::nullopt;
  if (name.ends_with(".json")) check_json_size(member->size);
  return zip.read(*member);
}

}  // namespace cuboid::importer::keras
