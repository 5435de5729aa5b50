#include "import/file_kind.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace cuboid::importer {
namespace {

using namespace std::string_view_literals;

constexpr size_t kHeadBytes = 4096;

constexpr std::string_view kPlan = "a TensorRT plan, which only TensorRT can read";
constexpr std::string_view kFromPyTorch =
    "load it in PyTorch, with the network's code, and write an ONNX file with torch.onnx.export";
constexpr std::string_view kOriginal =
    "give the ONNX, Keras or TensorFlow model that it was made from";
constexpr std::string_view kUnpack = "unpack it, and give the model inside";
constexpr std::string_view kNotAModel = "give the model's file here";

struct Magic {
  size_t offset;
  std::string_view bytes;
  std::string_view what;
  std::string_view advice;
};

constexpr std::array kMagics = {
    Magic{0, "version https://git-lfs", "a Git LFS pointer, not the model itself",
          "fetch the model with `git lfs pull`"},
    Magic{0, "/annex/objects", "a git-annex pointer, not the model itself",
          "fetch the model with `git annex get`"},
    Magic{0, "ptrt", kPlan, kOriginal},
    Magic{0, "ftrt", kPlan, kOriginal},
    Magic{4, "ORTM", "a model in ONNX Runtime's own format", kOriginal},
    Magic{4, "TFL3", "a TensorFlow Lite model", kOriginal},
    Magic{0, "GGUF", "a GGUF file", "export the network to ONNX"},
    Magic{8, "{\"", "a safetensors file, which has weights but no network", kFromPyTorch},
    Magic{0, "\x93NUMPY", "a NumPy array", kNotAModel},
    Magic{344, "n+1\0"sv, "a NIfTI scan", kNotAModel},
    Magic{0, "\x1f\x8b", "a gzip file", kUnpack},
    Magic{257, "ustar", "a tar archive", kUnpack},
};

[[noreturn]] void refuse_as(std::string_view what, std::string_view advice) {
  fail(ErrorKind::kUnsupported, "this is {}; {}", what, advice);
}

bool contains(std::string_view haystack, std::string_view needle) {
  return haystack.find(needle) != std::string_view::npos;
}

bool is_text(std::string_view head) {
  return std::all_of(head.begin(), head.end(), [](unsigned char c) {
    return c >= ' ' || c == '\n' || c == '\r' || c == '\t';
  });
}

// A zip archive lists its members at its end.
FileKind kind_of_zip(std::string_view content) {
  const std::string_view head = content.substr(0, kHeadBytes);
  const std::string_view tail = content.substr(content.size() - head.size());
  // The pickle comes first, and is not packed.
  constexpr size_t kPickleBytes = 16 << 20;
  if (contains(head, "data.pkl") && contains(content.substr(0, kPickleBytes), "network_weights"))
    return FileKind::kNnUnet;
  if (contains(content.substr(content.size() - std::min(content.size(), kPickleBytes)),
               "/checkpoint_final.pth"))
    refuse_as("a zip archive of nnU-Net's results", "unpack it, and give the folder inside");
  if (contains(head, ".pkl") || contains(head, "/data/") || contains(head, "/archive_format")) {
    refuse_as("a PyTorch archive, from torch.save or TorchScript", kFromPyTorch);
  }
  if (contains(head, "keras_version") || contains(head, "config.json") ||
      contains(tail, "config.json")) {
    return FileKind::kKerasArchive;
  }
  if (contains(head, ".npy")) refuse_as("an archive of NumPy arrays", kNotAModel);
  refuse_as("a zip archive", kUnpack);
}

FileKind kind_of_text(std::string_view content) {
  const std::string_view head = content.substr(0, kHeadBytes);
  const size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const char opening = first == std::string_view::npos ? ' ' : head[first];
  if (contains(head, "<net ")) refuse_as("an OpenVINO model", kOriginal);
  if (opening == '<') {
    refuse_as(
        "a web page (HTML or XML), not a model",
        "the download gave a page in place of the file, so fetch it again by its direct link");
  }
  if (opening == '{') {
    if (contains(content, "\"weightsManifest\"")) refuse_as("a TensorFlow.js model", kOriginal);
    if (contains(content, "\"class_name\"")) return FileKind::kKerasJson;
    if (contains(content, "\"parts\"") && contains(content, "\"model\"")) return FileKind::kTask;
    refuse_as("JSON text, but not a Keras architecture", kNotAModel);
  }
  if (contains(head, "ir_version:")) {
    refuse_as("an ONNX model in text form", "save it in binary form, with onnx.save");
  }
  if (contains(head, "saved_model_schema_version:") || contains(head, "meta_graphs {")) {
    refuse_as("a TensorFlow SavedModel in text form (.pbtxt)",
              "save it again in binary form, and give its folder");
  }
  if (contains(head, "node {") || contains(head, "nodes {")) {
    refuse_as("a TensorFlow graph in text form (.pbtxt), which usually has no weights",
              "give the frozen .pb file, which tf.io.write_graph writes with as_text=False");
  }
  if (contains(head, "model_checkpoint_path:")) {
    refuse_as("the index of a TensorFlow checkpoint, which has weights but no network",
              "restore it in TensorFlow, and write a SavedModel or a frozen graph");
  }
  if (contains(content, "class_name:")) {
    refuse_as("a Keras architecture in YAML", "write it as JSON, with model.to_json()");
  }
  refuse_as("a text file, not a model", kNotAModel);
}

// Whether `head` opens with the field of this tag, a message whose own first field is number 1.
bool opens_with_message(std::string_view head, char tag) {
  if (!head.starts_with(tag)) return false;
  size_t end = 1;
  while (end < head.size() && (head[end] & 0x80) != 0) ++end;
  return end + 1 < head.size() && head[end + 1] == '\x0a';
}

// These formats open with field 1, a small version number.
FileKind kind_of_versioned(std::string_view head) {
  if (head.starts_with("\x08\x01") && opens_with_message(head.substr(2), '\x12')) {
    return FileKind::kSavedModel;
  }
  // Its field 2 is a second version number, where ONNX has a name.
  if (head.size() > 4 && head[2] == '\x10' && (head[4] == '\x1a' || head[4] == '\x22')) {
    refuse_as("a UFF file, which only TensorRT 8 and older can read",
              "give the frozen .pb graph or the Keras model that it was made from");
  }
  return FileKind::kOnnx;
}

}  // namespace

FileKind kind_of_file(std::string_view content) {
  if (content.empty()) fail("the file is empty; download or export the model again");
  const std::string_view head = content.substr(0, kHeadBytes);
  // Some tools put their own JSON, after its length, in front of a plan.
  if (head.size() > 4 && head.substr(4).starts_with("{\"") &&
      (contains(content, "}ftrt") || contains(content, "}ptrt"))) {
    refuse_as(kPlan, kOriginal);
  }
  if (head.front() == '\x08') return kind_of_versioned(head);
  if (head.starts_with("\x89HDF\r\n\x1a\n")) return FileKind::kKerasHdf5;
  for (const Magic& magic : kMagics) {
    if (head.size() > magic.offset && head.substr(magic.offset).starts_with(magic.bytes)) {
      refuse_as(magic.what, magic.advice);
    }
  }
  if (head.starts_with("PK\x03\x04")) return kind_of_zip(content);
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    refuse_as("a Python pickle, such as torch.save once wrote", kFromPyTorch);
  }
  if (is_text(head)) return kind_of_text(content);

  return opens_with_message(head, '\x0a') ? FileKind::kGraphDef : FileKind::kOnnx;
}

}  // namespace cuboid::importer
