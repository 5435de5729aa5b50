#include "harness.hpp"

#include <gtest/gtest.h>
#include <hwy/highway.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/checked.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::test {
namespace {

// Its bytes start as NaNs, so that an element left unwritten shows.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(int64_t bytes)
      : bytes_(bytes), open_bytes_(round_up(bytes, getpagesize())) {
    const int64_t total = open_bytes_ + getpagesize();
    void* pages = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(pages != MAP_FAILED, "a test can map its buffers");
    pages_ = {static_cast<std::byte*>(pages), [total](std::byte* start) { munmap(start, total); }};
    mprotect(pages, open_bytes_, PROT_READ | PROT_WRITE);
    std::fill_n(pages_.get(), open_bytes_, std::byte{0xff});
  }

  std::byte* data() const { return pages_.get() + open_bytes_ - bytes_; }
  Bytes copy() const { return Bytes::copy_of(data(), bytes_); }
  void forbid_writing() const { mprotect(pages_.get(), open_bytes_, PROT_READ); }

 private:
  int64_t bytes_;
  int64_t open_bytes_;
  std::shared_ptr<std::byte> pages_;
};

}  // namespace

std::vector<Tensor> run_guarded(const Graph& graph, Executor& executor,
                                std::span<const Tensor> inputs) {
  std::vector<GuardedBuffer> buffers;
  std::vector<Extents> extents;
  std::vector<const void*> sources;
  for (const Tensor& input : inputs) {
    const GuardedBuffer& buffer = buffers.emplace_back(std::ssize(input.bytes()));
    std::copy_n(input.bytes().data(), input.bytes().size(), buffer.data());
    buffer.forbid_writing();
    extents.push_back(input.extents());
    sources.push_back(buffer.data());
  }
  const std::vector<int64_t> symbols = bind_symbols(graph.signature(), extents);
  std::vector<void*> targets;
  for (const Port& port : graph.signature().outputs) {
    const int64_t count = element_count(evaluate(port.type.shape, symbols));
    targets.push_back(buffers.emplace_back(count * size_bytes(port.type.element)).data());
  }
  executor.bind(symbols);
  executor.run({sources, targets}, nullptr);
  executor.finish(nullptr);

  std::vector<Tensor> outputs;
  for (const Port& port : graph.signature().outputs) {
    outputs.emplace_back(port.type.element, evaluate(port.type.shape, symbols),
                         buffers[inputs.size() + outputs.size()].copy());
  }
  return outputs;
}

std::string disagreement(const Graph& graph, const Trial& trial) {
  const std::vector<Tensor> inputs = trial.inputs.empty() ? random_inputs(graph) : trial.inputs;
  const auto program = cpu::create_program(graph, {.threads = 2,
                                                   .excluded_tactics = trial.excluded_tactics,
                                                   .forced_tactic = trial.forced_tactic});
  std::string problem = difference(run_guarded(graph, *program->create_executor(), inputs),
                                   reference::evaluate(graph, inputs), trial.tolerance);
  std::string tactics;
  for (const LayerReport& layer : program->layers()) tactics += layer.tactic + "\n";
  if (!trial.may_fall_back && tactics.find("reference") != std::string::npos)
    problem += " fell back";
  return problem.empty() ? "" : problem + "\n" + to_text(graph) + tactics;
}

void for_each_instruction_set(const std::function<void()>& work) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    work();
    hwy::SetSupportedTargetsForTest(0);
  }
}

}  // namespace cuboid::test
