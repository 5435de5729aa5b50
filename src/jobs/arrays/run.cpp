#include "jobs/arrays/run.hpp"

#include <algorithm>
#include <optional>
#include <random>

#include <nlohmann/json.hpp>
#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "builder/builder.hpp"
#include "builder/loader.hpp"
#include "ir/states.hpp"
#include "jobs/arrays/array_files.hpp"
#include "runtime/context.hpp"
#include "runtime/guessed_size.hpp"
#include "runtime/ports.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

std::string only_input(const Signature& signature, const std::string& path) {
  if (signature.inputs.size() != 1) {
    fail("\"{}\" does not say which input it is for, and the model takes {}; use --input NAME={}",
         path, ports_text(signature, signature.inputs), path);
  }
  return signature.inputs[0].name;
}

// `source` has a signature(), which is asked for only if an array has no name.
template <typename Source>
std::vector<NamedArray> read_inputs(Source& source, const std::vector<InputFile>& files) {
  std::vector<NamedArray> all;
  for (const auto& [name, path] : files) {
    std::vector<NamedArray> arrays = read_arrays(path);
    if (!name.empty()) {
      if (arrays.size() != 1) {
        fail("\"{}\" holds {} arrays, but input \"{}\" needs one; use --inputs to match by name",
             path, arrays.size(), name);
      }
      arrays[0].name = name;
    } else if (arrays.size() == 1 && (arrays[0].name.empty() || arrays[0].name == "arr_0")) {
      // "arr_0" is what numpy.savez calls an array that was given no name.
      arrays[0].name = only_input(source.signature(), path);
    }
    all.insert(all.end(), arrays.begin(), arrays.end());
  }
  return all;
}

std::vector<Tensor> match_inputs(const Signature& signature, const std::vector<NamedArray>& arrays,
                                 const Reporter& reporter) {
  std::vector<std::optional<Tensor>> matched(signature.inputs.size());
  std::vector<std::string> unused;
  for (const auto& [name, value] : arrays) {
    if (const auto index = find_port(signature.inputs, name)) {
      if (matched[*index]) fail("data for input \"{}\" is given twice", name);
      matched[*index] = value;
    } else {
      unused.push_back(text("\"{}\"", name));
    }
  }
  std::vector<Port> missing;
  for (size_t i = 0; i < matched.size(); ++i) {
    if (!matched[i]) missing.push_back(signature.inputs[i]);
  }
  const std::string strays = text("the model has no input named {}", join(unused, " or "));
  if (!missing.empty()) {
    fail(
        "no data is given for input {}{}; use the inputs' names as keys in --inputs FILE.npz, or "
        "--input NAME=FILE.npy",
        ports_text(signature, missing), unused.empty() ? "" : ", and " + strays);
  }
  if (!unused.empty()) reporter.warn(strays + "; that data is not used");

  std::vector<Tensor> inputs;
  for (size_t i = 0; i < matched.size(); ++i) {
    const Port& port = signature.inputs[i];
    inputs.push_back(converted_for_input(*matched[i], port.type.element, port.name, reporter));
  }
  return inputs;
}

std::vector<NamedArray> named_outputs(const Signature& signature, const std::vector<Tensor>& values,
                                      const Reporter& reporter) {
  std::vector<NamedArray> arrays;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = signature.outputs[i].name;
    if (find_port(signature.outputs, name) != i) continue;  // a model may list an output twice
    arrays.push_back({name, values[i]});
    if (values[i].type() == DType::kBF16) {
      arrays.back().value = converted(values[i], DType::kF32);
      reporter.note(text("output \"{}\" is written as float32, since NumPy has no bfloat16", name));
    }
  }
  return arrays;
}

// Of a stream's first run.
void drop_early_frames(const Signature& signature, std::vector<Tensor>& outputs) {
  for (const TimeAxis& time : signature.time_axes) {
    const std::optional<size_t> index = find_port(signature.outputs, time.port);
    if (!time.is_output || time.delay <= 0 || !index) continue;
    Tensor& all = outputs[*index];
    if (time.axis < 0 || time.axis >= all.rank()) {
      fail(
          "this stream gives its first result after {} runs; run the model without --stream-step, "
          "or "
          "push frames from C or Python",
          time.delay + 1);
    }
    Extents extents = all.extents();
    const int64_t frames = extents[time.axis];
    const int64_t frame_bytes = row_major_strides(extents)[time.axis] * size_bytes(all.type());
    const int64_t kept = extents[time.axis] = std::max<int64_t>(frames - time.delay, 0);
    Tensor real(all.type(), extents);
    for (int64_t line = 0; line * kept * frame_bytes < std::ssize(real.bytes()); ++line) {
      std::copy_n(all.data<std::byte>() + (((line * frames) + time.delay) * frame_bytes),
                  kept * frame_bytes, real.mutable_data<std::byte>() + (line * kept * frame_bytes));
    }
    all = real;
  }
}

// Integers are 0 or 1, which are valid as indices, masks and classes alike.
Tensor random_tensor(DType type, const Extents& extents, std::mt19937& random) {
  Tensor tensor(type, extents);
  std::normal_distribution<float> normal;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    tensor.set_real(i, is_float(type) ? normal(random) : static_cast<float>(random() % 2));
  }
  return tensor;
}

}  // namespace

std::vector<Tensor> random_inputs(const Signature& signature, std::span<const int64_t> symbols) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run gets the same data
  std::vector<Tensor> inputs;
  for (const Port& port : signature.inputs)
    inputs.push_back(random_tensor(port.type.element, evaluate(port.type.shape, symbols), random));
  return inputs;
}

FedGraph feed(Graph graph, const std::vector<InputFile>& files, const BuildOptions& options) {
  const Signature& signature = graph.signature();
  const std::vector<int64_t> named = tuning_symbols_for(signature, options);
  std::vector<Tensor> inputs =
      files.empty() ? random_inputs(signature, guess_symbols(graph, named))
                    : match_inputs(signature, read_inputs(graph, files), options.reporter);
  return {std::move(graph), std::move(inputs)};
}

FedGraph read_graph_for(const std::string& source, const std::vector<InputFile>& files,
                        BuildOptions options) {
  Model model(source, options);
  for (const auto& [name, value] : read_inputs(model, files))
    options.data_shapes[name] = value.extents();
  return feed(with_states_at_rest(read_graph(model, options)), files, options);
}

FedEngine open_with_inputs(const std::string& source, const std::vector<InputFile>& files,
                           BuildOptions options) {
  Model model(source, options);
  const std::vector<NamedArray> arrays = read_inputs(model, files);
  for (const auto& [name, value] : arrays) options.data_shapes[name] = value.extents();
  FedEngine fed{.engine = open_engine(model, options)};
  fed.inputs = match_inputs(fed.engine->signature, arrays, options.reporter);
  return fed;
}

Json run_files(const std::string& source, const std::vector<InputFile>& files,
               const std::string& output_path, const BuildOptions& options) {
  std::vector<std::string> sources = {source, options.weights};
  for (const InputFile& file : files) sources.push_back(file.path);
  Outputs(sources).claim(output_path, kArraysOutput);
  FedEngine fed;
  // A model may keep its weights in a .npy file, which only importing it shows.
  Outputs(files_mapped_by([&] {
    fed = open_with_inputs(source, files, options);
  })).claim(output_path, kArraysOutput);

  const auto& [engine, inputs] = fed;
  const Signature& signature = engine->signature;
  const bool as_npy = output_path.ends_with(".npy");
  if (as_npy && signature.outputs.size() != 1) {
    fail(
        "\"{}\" can hold one array, but the model gives {}; write a .npz, or choose one with "
        "--outputs",
        output_path, ports_text(signature, signature.outputs));
  }
  Context context(engine);
  std::vector<Tensor> outputs = context.run(inputs);
  drop_early_frames(signature, outputs);
  const auto arrays = named_outputs(signature, outputs, options.reporter);
  std::vector<Extents> written;
  for (const Tensor& output : outputs) written.push_back(output.extents());
  if (as_npy) {
    write_npy(output_path, arrays[0].value);
  } else {
    write_npz(output_path, arrays);
  }
  Json members = placement_json(*engine);
  members.update({{"inputs", ports_json(signature.inputs, context.input_extents())},
                  {"outputs", ports_json(signature.outputs, written)}});
  return members;
}

}  // namespace cuboid
