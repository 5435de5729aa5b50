// Runs a model or an engine of one float32 input and output, on the GPU if there is one.
//
//   run_model MODEL INPUT OUTPUT [EXTENT]...
//
// The two files hold raw row-major elements. An input whose shape is open needs its extents.
#include <cuboid/cuboid.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace {

std::vector<float> buffer_for(const std::vector<cuboid::TensorInfo>& tensors) {
  if (tensors.size() != 1 || tensors[0].type != CUBOID_FLOAT32) {
    throw std::runtime_error("the model must have one float32 input and output");
  }
  return std::vector<float>(tensors[0].size_bytes / sizeof(float));
}

void read_file(const std::string& path, std::vector<float>& values) {
  const size_t size = values.size() * sizeof(float);
  std::ifstream file(path, std::ios::binary);
  if (std::filesystem::file_size(path) != size ||
      !file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(size))) {
    throw std::runtime_error(path + " must hold exactly " + std::to_string(size) + " bytes");
  }
}

void write_file(const std::string& path, const std::vector<float>& values) {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(values.data()),
             static_cast<std::streamsize>(values.size() * sizeof(float)));
  if (!file.flush()) throw std::runtime_error(path + " cannot be written");
}

}  // namespace

int main(int count, char** words) {
  if (count < 4) {
    std::cerr << "usage: run_model MODEL INPUT OUTPUT [EXTENT]...\n";
    return 2;
  }
  try {
    const cuboid::Engine engine(words[1]);
    cuboid::Context context(engine);
    std::vector<int64_t> shape;
    for (int i = 4; i < count; ++i) shape.push_back(std::stoll(words[i]));
    context.bind({shape.empty() ? engine.inputs().at(0).shape : shape});

    std::vector<float> input = buffer_for(context.inputs());
    std::vector<float> output = buffer_for(context.outputs());
    read_file(words[2], input);
    context.run({input.data()}, {output.data()});
    write_file(words[3], output);
    std::cout << "ran on " << engine.device() << "\n";
  } catch (const std::exception& error) {
    std::cerr << "run_model: " << error.what() << "\n";
    return 1;
  }
  return 0;
}
