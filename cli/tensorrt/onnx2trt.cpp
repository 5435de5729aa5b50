#include <getopt.h>

#include <cstdio>

#include "../command.hpp"
#include "../console.hpp"
#include "../text.hpp"
#include "output_files.hpp"
#include "tools.hpp"

namespace cuboid::cli {
namespace {

constexpr const char* kUsage = R"(Usage: onnx2trt model.onnx [options]

cuboid's translation of TensorRT's tool. The engine is cuboid's own, and TensorRT cannot load it.

  -o FILE   The engine to write; without it, the model is only checked
  -d 32|16  The model's types, with TF32 as in TensorRT; or FP16
  -m FILE   Write the model as standard ONNX
  -t FILE   Write the layers as text; so does -T
  -l        List the layers
  -v, -q    Say more, or less
  -V, -h    The version, or this help
  -b, -w, -O, -F, -p and -g are accepted, and have no effect.
)";

struct Request {
  std::string model;
  std::string engine;
  std::string onnx;
  std::vector<std::string> listings;
  std::string precision = "fp32";
  bool lists_layers = false;
  int verbosity = 0;
  std::vector<std::string> notes;
};

// Or the status to end with.
std::variant<Request, int> read_request(std::vector<std::string> words, Console& console) {
  words.insert(words.begin(), "onnx2trt");
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  Request request;
  const int count = static_cast<int>(pointers.size());
  pointers.push_back(nullptr);
  for (int flag = 0; (flag = getopt(count, pointers.data(), "o:b:w:t:T:m:d:O:plgFvqVh")) != -1;) {
    const std::string value = optarg != nullptr ? optarg : "";
    // clang-format off
    switch (flag) {
      case 'o': request.engine = value; break;
      case 'm': request.onnx = value; break;
      case 't': case 'T': request.listings.push_back(value); break;
      case 'd': request.precision = "fp" + value; break;
      case 'l': request.lists_layers = true; break;
      case 'v': ++request.verbosity; break;
      case 'q': --request.verbosity; break;
      case 'b': request.notes.emplace_back("-b has no effect: an open batch takes any size"); break;
      case 'w': request.notes.emplace_back("-w has no effect: cuboid needs no workspace limit"); break;
      case 'g': request.notes.emplace_back("-g has no effect: `cuboid compare` finds a faulty layer"); break;
      case 'O': case 'F': request.notes.emplace_back("-O and -F have no effect: cuboid always runs its own passes"); break;
      case 'p': std::puts("cuboid always runs its own passes, and has none to choose"); return kSuccess;
      case 'V': std::printf("onnx2trt of cuboid %s\n", cuboid_version()); return kSuccess;
      case 'h': std::fputs(kUsage, stdout); return kSuccess;
      default: return kWrongUsage;  // getopt has said why
    }
    // clang-format on
  }
  if (optind + 1 != count || (request.precision != "fp32" && request.precision != "fp16")) {
    console.message("error",
                    optind + 1 != count ? "give one model; see onnx2trt -h" : "-d takes 32 or 16");
    return kWrongUsage;
  }
  request.model = pointers[optind];
  return request;
}

std::string layers_text(const std::string& path, const Options& options) {
  const Json report = Json::parse(inspect(path, options));
  std::string result;
  for (const Json& layer : layers_of(report))
    result += word(layer.at("nodes")) + ": " + word(layer.at("op")) + "\n";
  return result;
}

}  // namespace

int onnx2trt(const std::vector<std::string>& words) {
  Console console;
  const auto read = read_request(words, console);
  if (const int* status = std::get_if<int>(&read)) return *status;
  const auto& request = std::get<Request>(read);
  const bool is_quiet = request.verbosity < 0;
  Options options;
  if (request.precision == "fp16") options.set("precision", "fp16");
  console.listen_to(options, is_quiet);
  const auto say = [&](const std::string& text) {
    if (!is_quiet) std::fputs(printable_lines(text).c_str(), stdout);
  };

  ScratchFolder scratch;
  OutputFiles files(scratch);
  files.protect(request.model);
  if (!request.engine.empty()) files.plan(request.engine, engine_kind());
  if (!request.onnx.empty()) files.plan(request.onnx, onnx_kind());
  for (const std::string& path : request.listings) files.plan(path, listing_kind());

  const Json checked = Json::parse(check(request.model));
  const std::string rule(64, '-');
  say(rule + "\nInput filename:   " + printable(request.model) + "\n" + table(file_rows(checked)) +
      rule + "\n");
  for (const std::string& note : is_quiet ? std::vector<std::string>{} : request.notes)
    console.message("note", note);
  const std::string built = request.engine.empty() ? request.model : files.draft_of(request.engine);
  files.commit_after([&] {
    if (!request.engine.empty()) build(request.model, built, options);
    // With nothing to write, this is what checks the model.
    if (request.engine.empty() || request.lists_layers || !request.listings.empty()) {
      const std::string layers = layers_text(built, options);
      if (request.lists_layers) std::fputs(layers.c_str(), stdout);
      for (const std::string& path : request.listings) files.write(path, layers);
    }
    if (!request.onnx.empty()) export_model(request.model, files.draft_of(request.onnx), options);
  });
  if (!request.engine.empty()) {
    say("Wrote " + printable(request.engine) +
        ". It is a cuboid engine, for `cuboid run` and libcuboid; TensorRT cannot load it.\n");
  }
  say("All done\n");
  return kSuccess;
}

}  // namespace cuboid::cli
