#pragma once

#include <string>
#include <vector>

// TensorRT's command lines, translated onto cuboid's API. Each takes the words after the program's
// name, and returns its status.
namespace cuboid::cli {

int trtexec(const std::string& program, const std::vector<std::string>& words);
int onnx2trt(const std::vector<std::string>& words);

}  // namespace cuboid::cli
