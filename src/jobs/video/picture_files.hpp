#pragma once

#include <string>
#include <vector>

// Videos that are kept as one picture for each frame. Both lists are in the order of the numbers in
// the names. Both fail unless the pictures make one series.
namespace cuboid {

std::vector<std::string> pictures_in_folder(const std::string& folder);

// For a name such as "frames/img_%05d.jpg". Empty if it has no such place for a number.
std::vector<std::string> pictures_of_pattern(const std::string& pattern);

}  // namespace cuboid
