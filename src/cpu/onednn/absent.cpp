#include "cpu/onednn/tactics.hpp"

namespace cuboid::cpu::onednn {

Offer make_convolution(const Problem& /*problem*/) { return Declined{}; }
Offer make_matmul(const Problem& /*problem*/) { return Declined{}; }

}  // namespace cuboid::cpu::onednn
