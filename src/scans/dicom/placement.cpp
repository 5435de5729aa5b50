#include "scans/dicom/placement.hpp"

#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "scans/space.hpp"

namespace cuboid::dicom {
namespace {

constexpr double kSamePlace = 1e-3;
constexpr double kFurthestMillimetres = 1e9;

// How far a slice may lie from its place in the grid. Some scanners round positions to 0.1 mm.
double tolerance(double step) { return std::clamp(0.1, 0.1 * step, 0.25 * step); }

Point moved(const Point& from, const Point& along, double times) {
  return {from[0] + (times * along[0]), from[1] + (times * along[1]), from[2] + (times * along[2])};
}

void check_plane(const Frame& frame) {
  constexpr double kMostCosine = 0.01;
  if (!frame.spacing.empty() && std::ranges::min(frame.spacing) <= 0)
    fail("its PixelSpacing is {}\\{}, but must be above 0", frame.spacing[0], frame.spacing[1]);
  if (!frame.is_placed()) return;
  if (!(std::abs(dot(frame.direction(0), frame.direction(1))) < kMostCosine) ||
      !(std::abs(dot(frame.direction(2), frame.direction(2)) - 1) < kMostCosine))
    fail("its ImageOrientationPatient is not two directions at a right angle");
}

// `heights` rise.
void check_steps(const std::vector<double>& heights) {
  std::vector<double> steps;
  for (size_t k = 1; k < heights.size(); ++k) steps.push_back(heights[k] - heights[k - 1]);
  const auto [least, most] = std::ranges::minmax_element(steps);
  if (*least < kSamePlace) {
    fail(
        "several of its slices lie at {:.6g} mm, and nothing tells their volumes apart; keep the "
        "files of one volume, or convert it with dcm2niix",
        heights[least - steps.begin()]);
  }
  const double mean = (heights.back() - heights[0]) / static_cast<double>(steps.size());
  double furthest = 0;
  for (size_t k = 0; k < heights.size(); ++k)
    furthest =
        std::max(furthest, std::abs(heights[k] - heights[0] - (static_cast<double>(k) * mean)));
  if (furthest <= tolerance(mean)) return;

  std::vector<double> sorted = steps;
  std::ranges::sort(sorted);
  const double usual = sorted[(sorted.size() - 1) / 2];
  const auto is_multiple = [&](double step) {
    return std::abs(step - (std::max(1.0, std::round(step / usual)) * usual)) <= tolerance(usual);
  };
  if (*most > 1.5 * usual && std::ranges::all_of(steps, is_multiple)) {
    const size_t before = most - steps.begin();
    fail(
        "it has a gap: its slices are {:.4g} mm apart, but {} missing between {:.6g} and {:.6g} "
        "mm; "
        "copy the whole series again",
        usual, *most < 2.5 * usual ? "1 is" : text("{} are", std::round(*most / usual) - 1),
        heights[before], heights[before + 1]);
  }
  fail("its slices are uneven, from {:.4g} to {:.4g} mm apart; resample it, as dcm2niix does",
       *least, *most);
}

// From one slice to the next.
Point slice_step(std::vector<Frame>& frames, const Reporter& reporter) {
  const Point normal = frames[0].direction(2);
  const auto height = [&](const Frame& frame) { return dot(frame.point(), normal); };
  for (const Frame& frame : frames) {
    if (!(dot(frame.point(), frame.point()) < kFurthestMillimetres * kFurthestMillimetres))
      fail("it is damaged: an ImagePositionPatient lies beyond {:g} mm", kFurthestMillimetres);
  }
  std::ranges::stable_sort(frames, {}, height);
  std::vector<double> heights;
  for (const Frame& frame : frames) heights.push_back(height(frame));
  check_steps(heights);

  const Point first = frames[0].point();
  const auto last = static_cast<double>(frames.size() - 1);
  const auto strays_from = [&](const Point& step) {
    double furthest = 0;
    for (size_t k = 0; k < frames.size(); ++k) {
      const Point off = moved(frames[k].point(), moved(first, step, static_cast<double>(k)), -1);
      const Point sideways = cross(off, normal);
      furthest = std::max(furthest, std::sqrt(dot(sideways, sideways)));
    }
    return furthest > tolerance(std::ranges::min(frames[0].spacing));
  };
  const Point straight = moved({}, normal, (heights.back() - heights[0]) / last);
  if (!strays_from(straight)) return straight;
  const Point slanted = moved({}, moved(frames.back().point(), first, -1), 1 / last);
  if (strays_from(slanted))
    fail(
        "its slices are shifted against each other, and lie on no line; resample it onto one grid");
  const double degrees =
      std::acos(dot(slanted, normal) / std::sqrt(dot(slanted, slanted))) * 180 / std::numbers::pi;
  reporter.warn(
      text("the series is sheared by {:.3g} degrees, as by a tilted gantry; the model gets its "
           "slices as "
           "they are, and the labels keep the shear",
           degrees));
  return slanted;
}

double thickness_of(const Frame& frame, const Reporter& reporter) {
  for (const Tag tag : std::to_array<Tag>({"SpacingBetweenSlices", "SliceThickness"})) {
    const double stated = std::abs(frame.holder(tag).number(tag).value_or(0));
    if (stated > 0) return stated;
  }
  reporter.warn("the slice has no thickness; volumes are for 1 mm");
  return 1;
}

}  // namespace

std::optional<Geometry> place(std::vector<Frame>& frames, const Reporter& reporter) {
  check_plane(frames[0]);
  const bool is_placed = frames[0].is_placed();
  if (!is_placed && frames.size() > 1) {
    fail(ErrorKind::kUnsupported,
         "its {} frames do not each have a position, an orientation and a pixel spacing, so they "
         "make no volume; convert it with dcm2niix",
         frames.size());
  }
  if (frames[0].spacing.empty()) return std::nullopt;
  const Point step = frames.size() > 1
                         ? slice_step(frames, reporter)
                         : moved({}, is_placed ? frames[0].direction(2) : Point{0, 0, 1},
                                 thickness_of(frames[0], reporter));
  const Frame& first = frames[0];
  const std::array<Point, 4> columns = {
      moved({}, is_placed ? first.direction(0) : Point{1, 0, 0}, first.spacing[1]),
      moved({}, is_placed ? first.direction(1) : Point{0, 1, 0}, first.spacing[0]), step,
      is_placed ? first.point() : Point{}};
  Affine rows = {};
  for (size_t entry = 0; entry < rows.size(); ++entry) rows[entry] = columns[entry % 4][entry / 4];
  return Geometry{.to_ras = with_xy_negated(rows), .is_stated = is_placed};
}

}  // namespace cuboid::dicom
