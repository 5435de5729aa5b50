#include "import/file_kind.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace cuboid::importer {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kFromPyTorch =
    "load it in PyTorch, with the network's code, and write an ONNX file with torch.onnx.export";
constexpr std::string_view kFromTensorFlow =
    "cuboid does not read these yet, so convert it to ONNX with tf2onnx";
constexpr std::string_view kOriginal = "give the ONNX model that it was made from";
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
    Magic{0, "\x89HDF\r\n\x1a\n", "an HDF5 file, such as Keras writes", kFromTensorFlow},
    Magic{0, "ptrt", "a TensorRT plan, which only TensorRT can read", kOriginal},
    Magic{0, "ftrt", "a TensorRT plan, which only TensorRT can read", kOriginal},
    Magic{4, "ORTM", "a model in ONNX Runtime's own format", kOriginal},
    Magic{4, "TFL3", "a TensorFlow Lite model", kFromTensorFlow},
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

[[noreturn]] void refuse_zip(std::string_view head) {
  if (contains(head, ".pkl") || contains(head, "/data/") || contains(head, "/archive_format")) {
    refuse_as("a PyTorch archive, from torch.save or TorchScript", kFromPyTorch);
  }
  if (contains(head, "keras_version") || contains(head, "config.json")) {
    refuse_as("a Keras archive", kFromTensorFlow);
  }
  if (contains(head, ".npy")) refuse_as("an archive of NumPy arrays", kNotAModel);
  refuse_as("a zip archive", kUnpack);
}

[[noreturn]] void refuse_text(std::string_view head) {
  const size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const char opening = first == std::string_view::npos ? ' ' : head[first];
  if (contains(head, "<net ")) refuse_as("an OpenVINO model", kOriginal);
  if (opening == '<') {
    refuse_as(
        "a web page (HTML or XML), not a model",
        "the download gave a page in place of the file, so fetch it again by its direct link");
  }
  if (opening == '{') refuse_as("JSON text, not an ONNX model", kNotAModel);
  if (contains(head, "node {")) {
    refuse_as("a protobuf in text form", "save the model in binary form, as ONNX");
  }
  refuse_as("a text file, not an ONNX model", kNotAModel);
}

// A GraphDef opens with field 1, a node, whose own first field is its name.
bool is_graph_def(std::string_view head) {
  if (head.front() != '\x0a') return false;
  size_t end = 1;
  while (end < head.size() && (head[end] & 0x80) != 0) ++end;
  return end + 1 < head.size() && head[end + 1] == '\x0a';
}

}  // namespace

void refuse_other_formats(std::string_view content) {
  if (content.empty()) fail("the file is empty; download or export the model again");
  const std::string_view head = content.substr(0, 4096);
  // ONNX opens with field 1, a small version number, and no other format above does.
  if (head.front() == '\x08') {
    if (head.starts_with("\x08\x01\x12") && contains(content, "serving_default")) {
      refuse_as("the graph of a TensorFlow SavedModel", kFromTensorFlow);
    }
    return;
  }
  for (const Magic& magic : kMagics) {
    if (head.size() > magic.offset && head.substr(magic.offset).starts_with(magic.bytes)) {
      refuse_as(magic.what, magic.advice);
    }
  }
  if (head.starts_with("PK\x03\x04")) refuse_zip(head);
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    refuse_as("a Python pickle, such as torch.save once wrote", kFromPyTorch);
  }
  if (is_text(head)) refuse_text(head);
  if (is_graph_def(head)) refuse_as("a TensorFlow GraphDef", kFromTensorFlow);
}

}  // namespace cuboid::importer
