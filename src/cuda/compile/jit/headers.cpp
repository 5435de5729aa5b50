#include <algorithm>

#include "cuda/compile/jit/compiler.hpp"

namespace cuboid::cuda {
namespace {

void collect(std::string_view source, std::vector<KernelHeader>& found) {
  constexpr std::string_view kInclude = "#include \"";
  for (size_t at = source.find(kInclude); at != std::string_view::npos;
       at = source.find(kInclude, at)) {
    at += kInclude.size();
    const std::string_view name = source.substr(at, source.find('"', at) - at);
    const auto is_it = [&](const KernelHeader& header) { return header.name == name; };
    const auto header = std::find_if(kernel_headers().begin(), kernel_headers().end(), is_it);
    if (header == kernel_headers().end() || std::any_of(found.begin(), found.end(), is_it))
      continue;
    found.push_back(*header);
    collect(header->text, found);
  }
}

}  // namespace

std::vector<KernelHeader> headers_of(std::string_view source) {
  std::vector<KernelHeader> found;
  collect(source, found);
  return found;
}

}  // namespace cuboid::cuda
