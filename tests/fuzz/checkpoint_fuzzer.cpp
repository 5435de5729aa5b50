// An input is a pickle. It is read alone, as nnU-Net's postprocessing, and as a checkpoint's.
#include <zip.h>

#include <nlohmann/json.hpp>
#include "base/text.hpp"
#include "fuzz/harness.hpp"
#include "import/nnunet/import_nnunet.hpp"
#include "import/pytorch/pickle.hpp"

namespace cuboid::fuzz {
namespace {

constexpr int kStorages = 100;

// With right checksums, which a change to a whole file would never have.
std::string checkpoint_around(const Bytes& pickle) {
  static const std::string kStorage(16 << 10, '\x3c');
  const std::string path = scratch_file("checkpoint.pth", "");
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  const auto add = [&](const std::string& name, std::string_view content) {
    const zip_int64_t index = zip_file_add(
        archive, name.c_str(), zip_source_buffer(archive, content.data(), content.size(), 0), 0);
    zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  };
  add("x/data.pkl", pickle.chars());
  for (int key = 0; key < kStorages; ++key) add(text("x/data/{}", key), kStorage);
  if (zip_close(archive) != 0) report_fault("the checkpoint cannot be written");
  return path;
}

}  // namespace

void read(const Bytes& input) {
  namespace nnunet = importer::nnunet;
  is_refused([&] { nnunet::read_postprocessing(scratch_file("steps.pkl", input.chars())); });
  const importer::pytorch::Pickle pickle(input);
  is_refused([&] { importer::pytorch::to_json(pickle.root()).dump(); });
  if (pickle.root().find("network_weights") == nullptr) return;  // the archive takes long
  const ImportResult result = nnunet::import_results(checkpoint_around(input), {});
  if (is_refused([&] { parse_recipe(result.recipe); }))
    report_fault("the recipe that it gives cannot be read");
}

// Changes a small integer, and leaves the pickle whole.
bool mutate(std::string& input, Random& random) {
  if (input.empty() || random() % 2 == 0) return false;
  const size_t opcode = input.find('K', random() % input.size());
  if (opcode == std::string::npos || opcode + 1 == input.size()) return false;
  input[opcode + 1] = static_cast<char>(telling_integer(input[opcode + 1], random));
  return true;
}

}  // namespace cuboid::fuzz
