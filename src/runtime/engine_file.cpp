#include "runtime/engine_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstring>
#include <filesystem>

#include "base/checked.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "runtime/counts.hpp"
#include "runtime/schema_support.hpp"

namespace cuboid {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

// As in PNG, the first and last bytes expose a transfer that treated the file as text.
constexpr std::string_view kMagic = "\211CUBOID\n";
constexpr int64_t kPlanAlignmentBytes = 256;
constexpr int64_t kWeightAlignmentBytes = 64;
constexpr size_t kMostNetworks = 64;

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t description_size;
  uint64_t file_size;
  uint64_t description_checksum;
};
static_assert(sizeof(Header) == 32);

size_t first_blob_offset(const Header& header) {
  return round_up(int64_t{sizeof(Header)} + header.description_size, kPlanAlignmentBytes);
}

// ---- Writing ----

struct BlobList {
  std::vector<Bytes> contents;
  std::vector<stored::Blob> places;
  int64_t end = 0;

  uint32_t add(const Bytes& bytes, int64_t alignment_bytes) {
    const int64_t offset = round_up(end, alignment_bytes);
    places.emplace_back(offset, bytes.size(), checksum(bytes.span()));
    contents.push_back(bytes);
    end = offset + std::ssize(bytes);
    return contents.size() - 1;
  }
};

Offset<stored::Dim> write_dim(FlatBufferBuilder& builder, const Dim& dim) {
  return stored::CreateDim(builder, builder.CreateVector(dim.encode()));
}

auto write_ports(FlatBufferBuilder& builder, const std::vector<Port>& ports) {
  std::vector<Offset<stored::Port>> written;
  for (const Port& port : ports) {
    std::vector<Offset<stored::Dim>> shape;
    for (const Dim& dim : port.type.shape) shape.push_back(write_dim(builder, dim));
    const auto name = builder.CreateString(port.name);
    written.push_back(stored::CreatePort(builder, name, static_cast<uint8_t>(port.type.element),
                                         builder.CreateVector(shape)));
  }
  return builder.CreateVector(written);
}

Offset<stored::Counts> write_counts(FlatBufferBuilder& builder, const Counts& counts) {
  if (counts.empty()) return {};
  std::vector<int> outputs;
  std::vector<int> axes;
  for (const Counts::Axis& counted : counts.axes) {
    outputs.push_back(counted.output);
    axes.push_back(counted.axis);
  }
  const auto stored_outputs = builder.CreateVector(outputs);
  const auto stored_axes = builder.CreateVector(axes);
  return stored::CreateCounts(builder, stored_outputs, stored_axes,
                              builder.CreateVectorOfStrings(counts.checks));
}

Offset<stored::Signature> write_signature(FlatBufferBuilder& builder, const Signature& signature) {
  std::vector<Offset<stored::Requirement>> requirements;
  for (const auto& [left, relation, right, reason] : signature.requirements) {
    const auto stored_left = write_dim(builder, left);
    const auto stored_right = write_dim(builder, right);
    requirements.push_back(stored::CreateRequirement(builder, stored_left,
                                                     static_cast<uint8_t>(relation), stored_right,
                                                     builder.CreateString(reason)));
  }
  std::vector<Offset<stored::TimeAxis>> axes;
  for (const auto& [port, is_output, axis, delay] : signature.time_axes)
    axes.push_back(stored::CreateTimeAxisDirect(builder, port.c_str(), is_output, axis, delay));
  const auto counts = write_counts(builder, signature.counts);
  const auto time_axes = builder.CreateVector(axes);
  const auto symbols = builder.CreateVectorOfStrings(signature.symbols);
  const auto inputs = write_ports(builder, signature.inputs);
  const auto outputs = write_ports(builder, signature.outputs);
  return stored::CreateSignature(builder, symbols, inputs, outputs,
                                 builder.CreateVector(requirements), signature.state_count,
                                 time_axes, counts);
}

Offset<stored::Engine> write_network(FlatBufferBuilder& builder, const EngineFile& file,
                                     BlobList& blobs, bool is_root) {
  std::vector<Offset<stored::Engine>> further;
  for (const EngineFile& other : file.further)
    further.push_back(write_network(builder, other, blobs, false));
  std::vector<Offset<stored::Plan>> plans;
  for (const StoredPlan& plan : file.plans) {
    const uint32_t description = blobs.add(plan.description, kPlanAlignmentBytes);
    const uint32_t payload = blobs.add(plan.payload, kPlanAlignmentBytes);
    plans.push_back(stored::CreatePlanDirect(builder, plan.backend.c_str(),
                                             plan.architecture.c_str(), description, payload,
                                             static_cast<int8_t>(plan.precision)));
  }
  int32_t graph = -1;
  std::vector<uint32_t> weights;
  if (file.graph) {
    graph = static_cast<int32_t>(blobs.add(file.graph->description, kWeightAlignmentBytes));
    for (const Bytes& bytes : file.graph->weights) {
      weights.push_back(blobs.add(bytes, kWeightAlignmentBytes));
    }
  }
  std::vector<Offset<stored::Plugin>> plugins;
  for (const auto& [op, version, library] : file.plugins) {
    plugins.push_back(stored::CreatePluginDirect(builder, op.c_str(), version, library.c_str()));
  }
  const auto signature = write_signature(builder, file.signature);
  const std::vector<stored::Blob> places = is_root ? blobs.places : std::vector<stored::Blob>{};
  const auto [named, allows_tf32] = file.precision;
  return stored::CreateEngineDirect(builder, file.producer.c_str(), file.device_kind.c_str(),
                                    static_cast<uint8_t>(named.value_or(Precision::kFp32)),
                                    signature, &file.tuning_symbols, &places, graph, &weights,
                                    &plans, plugins.empty() ? nullptr : &plugins,
                                    file.recipe.empty() ? nullptr : file.recipe.c_str(), !named,
                                    allows_tf32, further.empty() ? nullptr : &further,
                                    file.metadata.empty() ? nullptr : file.metadata.c_str());
}

Bytes write_description(const EngineFile& file, BlobList& blobs) {
  FlatBufferBuilder builder;
  return stored::finished(builder, write_network(builder, file, blobs, true));
}

// ---- Reading ----

Dim read_dim(const stored::Dim& dim, const Signature& signature) {
  return Dim::decode(stored::items_of(*dim.code()), static_cast<int>(signature.symbols.size()));
}

Port read_port(const stored::Port& port, const Signature& signature) {
  Port result{port.name()->str(), {stored::enum_of(port.element(), kLastType, "element type")}};
  for (const auto* dim : *port.shape()) result.type.shape.push_back(read_dim(*dim, signature));
  return result;
}

Counts read_counts(const stored::Counts& stored) {
  if (stored.axes()->size() != stored.outputs()->size()) fail("a count lacks its axis");
  Counts counts{.checks = stored::strings_of(*stored.checks())};
  for (uint32_t i = 0; i < stored.axes()->size(); ++i)
    counts.axes.push_back({stored.outputs()->Get(i), stored.axes()->Get(i)});
  return counts;
}

Signature read_signature(const stored::Signature& stored) {
  Signature signature{.symbols = stored::strings_of(*stored.symbols())};
  const int states = signature.state_count = stored.state_count();
  if (states < 0 || states > int64_t{std::min(stored.inputs()->size(), stored.outputs()->size())})
    fail("it has more states than inputs or outputs");
  if (stored.time_axes() != nullptr) {
    for (const auto* time : *stored.time_axes()) {
      signature.time_axes.push_back(
          {time->port()->str(), time->is_output(), time->axis(), time->delay()});
    }
  }
  for (const auto* port : *stored.inputs()) {
    signature.inputs.push_back(read_port(*port, signature));
    if (signature.inputs.size() + states > stored.inputs()->size()) continue;
    for (const Dim& dim : signature.inputs.back().type.shape) {
      if (!dim.is_constant() && !dim.as_symbol()) fail("an input's extent is an expression");
    }
  }
  for (const auto* port : *stored.outputs()) {
    signature.outputs.push_back(read_port(*port, signature));
  }
  if (stored.counts() != nullptr) signature.counts = read_counts(*stored.counts());
  verify_counts(signature);
  for (const auto* requirement : *stored.requirements()) {
    signature.requirements.push_back(
        {.left = read_dim(*requirement->left(), signature),
         .relation =
             stored::enum_of(requirement->relation(), Requirement::Relation::kAtLeast, "relation"),
         .right = read_dim(*requirement->right(), signature),
         .reason = requirement->reason()->str()});
  }
  return signature;
}

void check_padding(const FileReader& reader, size_t begin, size_t end) {
  if (end < begin) fail("two of its parts overlap");
  if (end - begin >= kPlanAlignmentBytes) fail("there is a gap between two of its parts");
  if (reader.read(begin, end - begin).chars().find_first_not_of('\0') != std::string_view::npos) {
    fail("the padding between two of its parts is not zero");
  }
}

// Each has its own memory, so that a weight is freed once a back end has packed it.
std::vector<Bytes> read_blobs(const stored::Engine& root, const FileReader& reader, size_t start) {
  std::vector<Bytes> blobs;
  size_t end = start;
  for (const stored::Blob& place : stored::items_of(*root.blobs())) {
    check_padding(reader, end, start + place.offset());
    if (place.offset() % kWeightAlignmentBytes != 0) fail("one of its parts is misaligned");
    blobs.push_back(reader.read(start + place.offset(), place.size()));
    if (checksum(blobs.back().span()) != place.checksum()) {
      fail("its weights or code do not match their checksum");
    }
    end = start + place.offset() + place.size();
  }
  return blobs;
}

Header read_header(const FileReader& reader) {
  Header header{};
  if (reader.size() < sizeof header) fail("it ends after {} bytes", reader.size());
  std::memcpy(&header, reader.read(0, sizeof header).data(), sizeof header);
  if (header.version > kEngineFormatVersion) {
    fail(ErrorKind::kUnsupported, "it has format {}, and this release reads up to format {}",
         header.version, kEngineFormatVersion);
  }
  if (header.version == 0) fail("its format version is 0");
  if (header.file_size != reader.size()) {
    fail("it has {} bytes, but {} were written", reader.size(), header.file_size);
  }
  return header;
}

void add_graph_and_plans(EngineFile& file, const stored::Engine& root,
                         const std::vector<Bytes>& blobs) {
  const auto blob = [&](size_t index) {
    if (index >= blobs.size()) fail("it names part {} of {}", index, blobs.size());
    return blobs[index];
  };
  if (root.graph() >= 0) {
    file.graph = StoredGraph{.description = blob(root.graph())};
    for (const uint32_t index : *root.weights()) file.graph->weights.push_back(blob(index));
  }
  for (const auto* plan : *root.plans()) {
    const int precision = plan->precision() >= 0 ? plan->precision() : root.precision();
    file.plans.push_back({plan->backend()->str(), plan->architecture()->str(),
                          blob(plan->description()), blob(plan->payload()),
                          stored::enum_of(precision, kLastPrecision, "precision")});
  }
}

// Without `blobs`, it has no graph or plans.
EngineFile read_network(const stored::Engine& root, const Header& header,
                        const std::optional<std::vector<Bytes>>& blobs) {
  EngineFile file{.format = header.version,
                  .producer = root.producer()->str(),
                  .device_kind = root.device_kind()->str(),
                  .precision = {.allows_tf32 = root.allows_tf32()},
                  .signature = read_signature(*root.signature()),
                  .tuning_symbols = stored::items_of(*root.tuning_symbols())};
  if (!root.has_default_precision())
    file.precision.named = stored::enum_of(root.precision(), kLastPrecision, "precision");
  if (!file.tuning_symbols.empty() && file.tuning_symbols.size() != file.signature.symbols.size()) {
    fail("its tuning size does not fit its inputs");
  }
  if (blobs) add_graph_and_plans(file, root, *blobs);
  if (root.plugins() != nullptr) {
    for (const auto* plugin : *root.plugins()) {
      file.plugins.push_back({plugin->op()->str(), plugin->version(), plugin->library()->str()});
    }
  }
  if (root.recipe() != nullptr) file.recipe = root.recipe()->str();
  if (root.metadata() != nullptr) file.metadata = root.metadata()->str();
  return file;
}

EngineFile parse(const FileReader& reader, bool is_whole) {
  const Header header = read_header(reader);
  const Bytes description = reader.read(sizeof header, header.description_size);
  if (checksum(description.span()) != header.description_checksum) {
    fail("its description does not match its checksum");
  }
  const auto& root = stored::verified_root<stored::Engine>(description);
  std::optional<std::vector<Bytes>> blobs;
  if (is_whole) {
    const size_t start = first_blob_offset(header);
    check_padding(reader, sizeof header + description.size(), start);
    blobs = read_blobs(root, reader, start);
  }
  EngineFile file = read_network(root, header, blobs);
  if (root.further() == nullptr) return file;
  if (root.further()->size() >= kMostNetworks) fail("it has over {} networks", kMostNetworks);
  for (const auto* other : *root.further())
    file.further.push_back(read_network(*other, header, blobs));
  return file;
}

[[noreturn]] void fail_to_load(const std::string& path, const Error& cause) {
  if (cause.kind() == ErrorKind::kUnsupported) {
    fail(cause.kind(), "the engine \"{}\" needs a newer cuboid: {}; upgrade, or build it again",
         path, cause.what());
  }
  if (cause.kind() != ErrorKind::kInvalid) throw cause;
  fail("the engine \"{}\" is damaged: {}; copy it again, or build it again from the model", path,
       cause.what());
}

bool starts_as_engine(const FileReader& reader) {
  return reader.size() >= kMagic.size() && reader.read(0, kMagic.size()).chars() == kMagic;
}

EngineFile read(const std::string& path, const MemoryFiles& held, bool is_whole) {
  const FileReader reader(path, held);
  if (!starts_as_engine(reader)) {
    fail("\"{}\" is not a cuboid engine; make one with `cuboid build MODEL -o net.engine`", path);
  }
  check_engine_name(path);
  try {
    return parse(reader, is_whole);
  } catch (const Error& error) {
    fail_to_load(path, error);
  }
}

}  // namespace

const OutputKind kEngineOutput = {
    "a cuboid engine", [](const Bytes& content) { return content.chars().starts_with(kMagic); }};

void check_engine_name(const std::string& path) {
  std::string ending = std::filesystem::path(path).extension().string();
  for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const char* model :
       {".onnx", ".h5", ".hdf5", ".keras", ".json", ".pb", ".pbtxt", ".pt", ".pth"}) {
    if (ending != model) continue;
    fail(
        "\"{}\" is named as a model, but an engine holds code that runs on the GPU; name it "
        ".engine if you trust it",
        path);
  }
}

bool is_engine_file(const std::string& path, const MemoryFiles& held) {
  return (held.contains(path) || !is_folder(path)) && starts_as_engine(FileReader(path, held));
}

EngineFile read_engine_file(const std::string& path, const MemoryFiles& held) {
  return read(path, held, true);
}

EngineFile read_engine_description(const std::string& path) { return read(path, {}, false); }

Graph restore_graph(const EngineFile& file, const std::string& path) {
  try {
    return restore_graph(file.graph.value(), file.signature);
  } catch (const Error& error) {
    fail_to_load(path, error);
  }
}

void write_engine_file(const EngineFile& file, const std::function<void(size_t)>& start,
                       const std::function<void(std::span<const std::byte>)>& write) {
  BlobList blobs;
  const Bytes description = write_description(file, blobs);
  Header header{.version = kEngineFormatVersion,
                .description_size = static_cast<uint32_t>(description.size()),
                .description_checksum = checksum(description.span())};
  std::ranges::copy(kMagic, header.magic.begin());
  const size_t first = first_blob_offset(header);
  header.file_size = first + blobs.end;

  start(header.file_size);
  size_t position = 0;
  const auto write_at = [&](size_t offset, std::span<const std::byte> bytes) {
    constexpr std::array<std::byte, kPlanAlignmentBytes> kZeros = {};
    write(std::span(kZeros).first(offset - position));
    write(bytes);
    position = offset + bytes.size();
  };
  write_at(0, std::as_bytes(std::span(&header, 1)));
  write_at(sizeof header, description.span());
  write_at(first, {});
  for (size_t i = 0; i < blobs.contents.size(); ++i) {
    write_at(first + blobs.places[i].offset(), blobs.contents[i].span());
  }
}

}  // namespace cuboid
