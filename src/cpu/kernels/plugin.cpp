#include "ir/plugin.hpp"

#include "cpu/kernels/kernels.hpp"

namespace cuboid::cpu {
namespace {

class PluginKernel final : public Kernel {
 public:
  explicit PluginKernel(const Problem& problem)
      : runner_(bind_plugin(*problem.as<Plugin>().call, problem.symbols, problem.threads)) {}

  void run(const Arguments& arguments) override { runner_(arguments.reads, arguments.outputs); }

 private:
  PluginRunner runner_;
};

}  // namespace

std::unique_ptr<Kernel> make_plugin(const Problem& problem) {
  return std::make_unique<PluginKernel>(problem);
}

}  // namespace cuboid::cpu
