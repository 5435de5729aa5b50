// ffmpeg's own filters are not used: they must be chosen before a stream can be looked at, many
// builds lack zscale, and frames that a caller pushes never pass through ffmpeg.
#include "jobs/video/tone_mapping.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace cuboid {
namespace {

using Light = std::array<float, 3>;

constexpr float kWhiteNits = 203;  // BT.2408: where HDR puts the white of SDR
constexpr float kKnee = 0.7F;      // of that white; anything darker keeps its light
constexpr float kSdrGamma = 2.4F;  // BT.1886
constexpr std::array<Light, 3> kBt2020ToBt709 = {
    // BT.2407
    {{1.6605F, -0.5876F, -0.0728F}, {-0.1246F, 1.1329F, -0.0083F}, {-0.0182F, -0.1006F, 1.1187F}}};

float dot(const Light& a, const Light& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

// The constants of these two are BT.2100's.
float pq_nits(float signal) {
  const float root = std::pow(signal, 1 / 78.84375F);
  const float ratio = std::max(root - 0.8359375F, 0.0F) / (18.8515625F - (18.6875F * root));
  return 10000 * std::pow(ratio, 1 / 0.1593017578125F);
}

// On a display of 1000 nits. Its gamma goes on each colour, not on the luminance, as in ffmpeg's
// usual conversion with zscale. The two agree on greys, and part only for vivid colours.
float hlg_nits(float signal) {
  const float scene = signal <= 0.5F
                          ? signal * signal / 3
                          : (std::exp((signal - 0.55991073F) / 0.17883277F) + 0.28466892F) / 12;
  return 1000 * std::pow(scene, 1.2F);
}

// Leaves the knee with a slope of 1, and nears 1 without reaching it.
float rolled_off(float light) {
  const float above = (light - kKnee) / (1 - kKnee);
  return kKnee + ((1 - kKnee) * above / (1 + above));
}

}  // namespace

void tone_map(std::span<float, 3> levels, Transfer transfer) {
  Light nits = {};
  for (int i = 0; i < 3; ++i)
    nits[i] = transfer == Transfer::kPq ? pq_nits(levels[i] / 255) : hlg_nits(levels[i] / 255);
  Light light = {};
  for (int i = 0; i < 3; ++i) light[i] = std::max(dot(kBt2020ToBt709[i], nits), 0.0F) / kWhiteNits;
  // One gain for all three, so that a highlight keeps its hue.
  const float brightest = std::ranges::max(light);
  const float gain = brightest > kKnee ? rolled_off(brightest) / brightest : 1;
  for (int i = 0; i < 3; ++i) levels[i] = 255 * std::pow(light[i] * gain, 1 / kSdrGamma);
}

}  // namespace cuboid
