// Apart from engine_file.cpp, so that libcuboid_runtime links with no way to write a file.
#include "base/files.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {

void write_engine_file(const EngineFile& file, const std::string& path) {
  AtomicFile output(path);
  write_engine_file(file, [](size_t) {}, [&](auto bytes) { output.write(bytes); });
  output.commit();
}

}  // namespace cuboid
