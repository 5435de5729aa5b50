#include "import/keras/files.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/os/paths.hpp"
#include "import/keras/archive.hpp"
#include "import/keras/weights.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr const char* kWeightsMember = "model.weights.h5";

std::string version_in(const Data& facts) {
  return facts["keras_version"].is_text() ? facts["keras_version"].text() : "";
}

std::string root_attribute(const Hdf5File& file, const std::string& name) {
  const auto& attributes = file.at("").attributes;
  return attributes.contains(name) ? join(attributes.at(name), "") : "";
}

Hdf5File weights_of_archive(const Bytes& archive) {
  const std::optional<Bytes> member = read_member(archive, kWeightsMember);
  if (!member) {
    fail(
        "this Keras archive has no {}; save it with model.save(), or give the weights with "
        "--weights",
        kWeightsMember);
  }
  return read_hdf5(*member);
}

Hdf5File weights_in(const std::string& path) {
  const Bytes content = map_file(path);
  try {
    const FileKind kind = kind_of_file(content.chars());
    if (kind == FileKind::kKerasArchive) return weights_of_archive(content);
    if (kind == FileKind::kKerasHdf5) {
      Hdf5File file = read_hdf5(content);
      if (has_weights(file)) return file;
    }
  } catch (const Error& error) {
    fail(error.kind(), "the weights \"{}\": {}", path, error.what());
  }
  fail("\"{}\" does not hold Keras weights; give a .weights.h5, .h5 or .keras file", path);
}

Model model_of_hdf5(const Hdf5File& file) {
  const std::string architecture = root_attribute(file, "model_config");
  if (!architecture.empty()) {
    return read_model(data_of_json(architecture), root_attribute(file, "keras_version"));
  }
  if (!has_weights(file)) {
    fail("this is an HDF5 file, but not a Keras model; give the model's file here");
  }
  fail(ErrorKind::kUnsupported,
       "this file has only Keras weights, and no architecture; save the whole model with "
       "model.save(), or give the JSON of model.to_json() as the model and this file as --weights");
}

Model model_of_archive(const Bytes& archive) {
  const std::optional<Bytes> architecture = read_member(archive, "config.json");
  if (!architecture) fail("this Keras archive has no config.json; save the model again");
  const Data config = data_of_json(architecture->chars());
  if (!config.has("class_name")) {
    fail("this is a zip archive, but not of a Keras model; unpack it, and give the model inside");
  }
  const std::optional<Bytes> facts = read_member(archive, "metadata.json");
  return read_model(config, facts ? version_in(data_of_json(facts->chars())) : "");
}

// An unpacked .keras has the archive's members side by side.
std::optional<std::string> beside_config(const std::string& path, std::string_view member) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::string beside = folder + std::string(member);
  if (path != folder + "config.json" || !os::exists(beside)) return std::nullopt;
  return beside;
}

Model model_of_json(const Bytes& content, const std::string& path) {
  const Data architecture = data_of_json(content.chars());
  const auto facts = beside_config(path, "metadata.json");
  return read_model(architecture,
                    version_in(facts ? data_of_json(map_file(*facts).chars()) : architecture));
}

}  // namespace

Model load_model(const Bytes& content, FileKind kind, const std::string& path,
                 const std::string& weights_path) {
  const Hdf5File own = kind == FileKind::kKerasHdf5 ? read_hdf5(content) : Hdf5File{};
  Model model = kind == FileKind::kKerasHdf5      ? model_of_hdf5(own)
                : kind == FileKind::kKerasArchive ? model_of_archive(content)
                                                  : model_of_json(content, path);
  if (!weights_path.empty()) {
    attach_weights(model, weights_in(weights_path));
  } else if (kind == FileKind::kKerasHdf5) {
    attach_weights(model, own);
  } else if (kind == FileKind::kKerasArchive) {
    attach_weights(model, weights_of_archive(content));
  } else if (const auto unpacked = beside_config(path, kWeightsMember)) {
    attach_weights(model, weights_in(*unpacked));
  } else if (needs_weights(model.root)) {
    fail("this is a Keras architecture, which has no weights; name their file with --weights");
  }
  return model;
}

}  // namespace cuboid::importer::keras
