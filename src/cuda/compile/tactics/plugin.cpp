#include "cuda/compile/tactics/plugin.hpp"

#include "base/error.hpp"
#include "cuda/compile/jit/compiler.hpp"
#include "ir/plugin.hpp"

namespace cuboid::cuda {

bool is_plain(const View& view, DType type) {
  return view.type == type && view.strides_elems == row_strides(view.shape, view.channels());
}

Kernels plugin_kernels(const Plugin& op, const std::vector<View>& inputs,
                       const std::vector<View>& outputs) {
  const PluginCall& call = *op.call;
  if (call.launches.empty()) {
    fail(ErrorKind::kUnsupported,
         "the plugin {} has no CUDA code for {}; use --device cpu, or give the operator a launch",
         call.library, call.name);
  }
  Kernels kernels;
  for (const PluginLaunch& launch : call.launches) {
    KernelSource source("common/plugin.cuh");
    std::vector<std::string> arguments;
    const auto next_argument = [&] {
      const std::string name = text("argument{}", arguments.size());
      arguments.push_back(name + "()");
      return name;
    };
    for (const View& view : inputs) source.input(next_argument(), view);
    for (const View& view : outputs) source.output(next_argument(), view);
    for (const Dim& scalar : launch.scalars) {
      arguments.push_back(text("i64({})", source.size_text(scalar)));
    }
    source.member(text("DEVICE void call() const {{ plugin::{}({}); }}", launch.function,
                       join(arguments, ", ")));
    Kernel& kernel =
        kernels.emplace_back(source.finish(launch.blocks, launch.threads, launch.shared_bytes));
    // A later launch may read what an earlier one wrote.
    if (kernels.size() > 1) kernel.reads.insert(kernel.reads.end(), outputs.begin(), outputs.end());
    kernel.source = text("{}\n#line 1 {}\n{}\n}}\n{}", kPluginPreamble, json_string(call.name),
                         launch.source, kernel.source);
  }
  return kernels;
}

}  // namespace cuboid::cuda
