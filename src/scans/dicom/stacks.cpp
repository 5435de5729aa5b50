#include "scans/dicom/stacks.hpp"

#include <cmath>
#include <map>
#include <span>

#include "base/files.hpp"
#include "base/parse.hpp"
#include "base/printable.hpp"
#include "recipes/typed_text.hpp"
#include "scans/text_header.hpp"

namespace cuboid::dicom {
namespace {

constexpr double kMostFrames = 1'000'000;
constexpr size_t kMostStacks = 1000;
constexpr size_t kMostListed = 50;

// What sets apart the volumes of one series that lie in one place. The first that differs counts.
constexpr auto kDistinctions =
    std::to_array<Tag>({"ImageType", "FrameType", "EchoNumbers", "EffectiveEchoTime", "EchoTime",
                        "DiffusionBValue", "TemporalPositionIndex", "TemporalPositionIdentifier",
                        "StackID", "AcquisitionNumber", "TriggerTime", "FrameReferenceTime"});

bool is_picture(const DataSet& header) {
  const std::string modality = header.text("Modality");
  return header.find("Rows") != nullptr && modality != "SEG" && modality != "RTDOSE";
}

std::string class_of(const DataSet& header) {
  const std::string stated = header.text("SOPClassUID");
  return stated.empty() ? header.text("MediaStorageSOPClassUID") : stated;
}

void add_frames(const File& file, std::vector<Frame>& frames) {
  const double count = file.header.number("NumberOfFrames").value_or(1);
  if (count < 1 || count != std::floor(count)) fail("its NumberOfFrames is {}", count);
  if (count + static_cast<double>(frames.size()) > kMostFrames)
    fail(ErrorKind::kUnsupported, "there are more than the limit of {} frames", kMostFrames);
  const auto described = std::ssize(file.header.items("PerFrameFunctionalGroupsSequence"));
  if (described != 0 && described != static_cast<int64_t>(count))
    fail("it is damaged: it has {} frames, but describes {}", count, described);
  for (int64_t index = 0; index < static_cast<int64_t>(count); ++index) {
    Frame frame{&file, index, static_cast<int64_t>(count)};
    const auto numbers = [&](Tag tag, size_t size) { return frame.holder(tag).numbers(tag, size); };
    if (count == 1 || described != 0) frame.position = numbers("ImagePositionPatient", 3);
    frame.orientation = numbers("ImageOrientationPatient", 6);
    frame.spacing = numbers("PixelSpacing", 2);
    frames.push_back(std::move(frame));
  }
}

bool is_copy(const File& file, const File& other) {
  return map_file(file.path).chars() == map_file(other.path).chars();
}

std::vector<Frame> frames_of(const std::vector<File>& files) {
  std::vector<Frame> frames;
  std::map<std::string, const File*> by_instance;
  for (const File& file : files) {
    if (!is_picture(file.header)) continue;
    const auto [first, is_new] = by_instance.emplace(file.header.text("SOPInstanceUID"), &file);
    if (is_new || !is_copy(file, *first->second)) about(file, [&] { add_frames(file, frames); });
  }
  return frames;
}

bool are_near(const std::vector<double>& a, const std::vector<double>& b, double tolerance) {
  return std::ranges::equal(a, b, [&](double x, double y) { return std::abs(x - y) <= tolerance; });
}

std::vector<Stack> by_series_and_plane(std::vector<Frame> frames) {
  constexpr double kRounding = 2e-4;  // a tenth of a pixel across 512
  std::vector<Stack> stacks;
  std::map<std::string, std::vector<size_t>> alike;
  for (Frame& frame : frames) {
    std::string key = frame.is_placed() ? "placed" : "";
    for (const Tag tag : std::to_array<Tag>({"SeriesInstanceUID", "Rows", "Columns",
                                             "BitsAllocated", "PhotometricInterpretation"}))
      key.append("|").append(frame.file->header.raw(tag));
    std::vector<size_t>& candidates = alike[key];
    auto found = std::ranges::find_if(candidates, [&](size_t i) {
      const Frame& first = stacks[i].frames[0];
      return are_near(first.orientation, frame.orientation, kRounding) &&
             are_near(first.spacing, frame.spacing, kRounding);
    });
    if (found == candidates.end()) {
      if (stacks.size() == kMostStacks) {
        fail(ErrorKind::kUnsupported,
             "it holds more than the limit of {} series; give the folder of one", kMostStacks);
      }
      found = candidates.insert(found, stacks.size());
      stacks.emplace_back();
    }
    stacks[*found].frames.push_back(std::move(frame));
  }
  return stacks;
}

// How many frames lie where another does.
size_t doubled_count(const std::vector<Frame>& frames) {
  constexpr double kSamePlace = 1e-3;
  if (!frames[0].is_placed()) return 0;
  std::vector<double> heights;
  for (const Frame& frame : frames) heights.push_back(dot(frame.point(), frames[0].direction(2)));
  std::erase_if(heights, [](double height) { return !std::isfinite(height); });
  std::ranges::sort(heights);
  size_t count = 0;
  for (size_t i = 1; i < heights.size(); ++i)
    count += heights[i] - heights[i - 1] < kSamePlace ? 1 : 0;
  return count;
}

std::string value_text(const Frame& frame, Tag tag) {
  const DataSet& holder = frame.holder(tag);
  const DType type = tag.representation == "FD" ? DType::kF64 : DType::kU32;
  if (tag.representation != "FD" && tag.representation != "UL") return holder.text(tag);
  const std::string_view raw = holder.raw(tag);
  if (std::ssize(raw) != size_bytes(type)) return "";
  return text("{:g}", Tensor(type, {1}, Bytes::copy_of(raw.data(), raw.size())).real(0));
}

// Into echoes, time points and the like. Each part must cover the places that the whole does.
void split_doubled(Stack stack, std::span<const Tag> distinctions, std::vector<Stack>& result) {
  const size_t doubled = doubled_count(stack.frames);
  for (size_t i = 0; doubled > 0 && i < distinctions.size(); ++i) {
    std::map<std::string, Stack> parts;
    for (const Frame& frame : stack.frames)
      parts[value_text(frame, distinctions[i])].frames.push_back(frame);
    const auto is_whole = [&](const auto& part) {
      const std::vector<Frame>& frames = part.second.frames;
      return frames.size() - doubled_count(frames) == stack.frames.size() - doubled;
    };
    if (parts.size() == 1 || !std::ranges::all_of(parts, is_whole)) continue;
    std::vector<std::pair<std::string, Stack>> ordered(parts.begin(), parts.end());
    std::ranges::stable_sort(ordered, {}, [](const auto& part) { return part.first.size(); });
    for (auto& [value, part] : ordered) {
      part.difference = text("{}, {} {}", stack.difference, distinctions[i].keyword, value);
      split_doubled(std::move(part), distinctions.subspan(i + 1), result);
    }
    return;
  }
  result.push_back(std::move(stack));
}

std::vector<Stack> stacks_of(const std::vector<File>& files) {
  std::vector<Stack> stacks;
  for (Stack& stack : by_series_and_plane(frames_of(files)))
    split_doubled(std::move(stack), kDistinctions, stacks);
  const auto number_of = [](const Stack& stack) {
    return number<int64_t>(stack.header().text("SeriesNumber")).value_or(0);
  };
  std::ranges::stable_sort(stacks, {}, number_of);
  std::map<int64_t, int> counts;
  for (const Stack& stack : stacks) ++counts[number_of(stack)];
  std::map<int64_t, int> seen;
  for (Stack& stack : stacks) {
    const int64_t series = number_of(stack);
    stack.id = counts[series] == 1 ? text("{}", series) : text("{}.{}", series, ++seen[series]);
  }
  return stacks;
}

// Empty if someone has typed the patient's name or number into it.
std::string shown_description(const DataSet& header) {
  std::string description = header.text("SeriesDescription");
  const std::string patient =
      lower_case(header.text("PatientName") + "^" + header.text("PatientID"));
  for (const std::string_view word : words_of(patient, "^= ,")) {
    if (word.size() > 1 && lower_case(description).find(word) != std::string::npos) return "";
  }
  return description;
}

std::string line_of(const Stack& stack) {
  const DataSet& header = stack.header();
  const std::string description = shown_description(header);
  return text("  --series {}: {}, {}x{}x{}{}{}", stack.id, header.text("Modality"),
              header.number("Columns").value_or(0), header.number("Rows").value_or(0),
              stack.frames.size(), description.empty() ? "" : text(", \"{}\"", description),
              stack.difference);
}

[[noreturn]] void fail_to_choose(const std::string& why, const std::vector<const Stack*>& stacks) {
  std::vector<std::string> lines = {why + "; choose one:"};
  for (const Stack* stack : std::span(stacks).first(std::min(stacks.size(), kMostListed)))
    lines.push_back(line_of(*stack));
  if (stacks.size() > kMostListed)
    lines.push_back(text("  and {} more", stacks.size() - kMostListed));
  fail_with_lines(ErrorKind::kInvalid, lines);
}

// Not a scout, a screenshot or a dose report.
bool is_volume(const Stack& stack) {
  return stack.frames.size() > 1 && stack.frames[0].is_placed() &&
         stack.header().text("PhotometricInterpretation").starts_with("MONOCHROME") &&
         stack.header().text("ImageType").find("LOCALIZER") == std::string::npos;
}

// A slice that is cut short before the last of what sorts it into its stack would otherwise pass
// for a report, or for a picture apart.
void check_none_is_cut(const std::vector<File>& files, const DataSet& chosen) {
  constexpr auto kNeeded =
      std::to_array<Tag>({"Rows", "BitsAllocated", "PerFrameFunctionalGroupsSequence"});
  for (const File& file : files) {
    const std::string kind = class_of(file.header);
    const bool is_cut = std::ranges::any_of(kNeeded, [&](Tag tag) {
      return file.header.find(tag) == nullptr && chosen.find(tag) != nullptr;
    });
    if (is_cut && (kind.empty() || kind == class_of(chosen)))
      about(file, [] {
        fail("it has no picture, and may be truncated; copy it again, or move it away");
      });
  }
}

}  // namespace

double dot(const Point& a, const Point& b) { return (a[0] * b[0]) + (a[1] * b[1]) + (a[2] * b[2]); }

Point cross(const Point& a, const Point& b) {
  return {(a[1] * b[2]) - (a[2] * b[1]), (a[2] * b[0]) - (a[0] * b[2]),
          (a[0] * b[1]) - (a[1] * b[0])};
}

const DataSet& Frame::holder(Tag tag) const {
  const std::vector<DataSet>& own = file->header.items("PerFrameFunctionalGroupsSequence");
  const std::vector<DataSet>& shared = file->header.items("SharedFunctionalGroupsSequence");
  for (const DataSet* groups :
       {own.empty() ? nullptr : &own[index], shared.empty() ? nullptr : shared.data()}) {
    if (groups == nullptr) continue;
    for (const Element& macro : groups->elements) {
      if (!macro.items.empty() && macro.items[0].find(tag) != nullptr) return macro.items[0];
    }
  }
  return file->header;
}

Point Frame::direction(size_t axis) const {
  Point along = axis == 2 ? cross(direction(0), direction(1))
                          : Point{orientation[3 * axis], orientation[(3 * axis) + 1],
                                  orientation[(3 * axis) + 2]};
  const double length = std::sqrt(dot(along, along));
  for (double& part : along) part /= length;
  return along;
}

Stack choose_stack(const std::vector<File>& files, const std::string& series,
                   const Reporter& reporter) {
  const std::vector<Stack> stacks = stacks_of(files);
  if (stacks.empty()) {
    const std::string modality = files[0].header.text("Modality");
    fail("it is DICOM, but holds no scan{}; give the images' own files",
         modality.empty() ? "" : text(" (its modality is {})", modality.substr(0, 16)));
  }
  std::vector<const Stack*> all;
  std::vector<const Stack*> fitting;
  for (const Stack& stack : stacks) {
    all.push_back(&stack);
    const bool is_named = stack.id == series || stack.id.starts_with(series + ".") ||
                          stack.header().text("SeriesDescription") == series ||
                          stack.header().text("SeriesInstanceUID") == series;
    if (series.empty() ? is_volume(stack) || stacks.size() == 1 : is_named)
      fitting.push_back(&stack);
  }
  if (fitting.empty()) {
    fail_to_choose(series.empty()
                       ? text("it holds {} series, of which none is a volume", all.size())
                       : text("it has no series \"{}\"", series),
                   all);
  }
  if (fitting.size() > 1) fail_to_choose(text("it holds {} volumes", fitting.size()), fitting);
  check_none_is_cut(files, fitting[0]->header());
  if (series.empty() && stacks.size() > 1) {
    reporter.warn(text("reading series {}, and not {} scout(s) or single picture(s) beside it",
                       fitting[0]->id, stacks.size() - 1));
  }
  return *fitting[0];
}

}  // namespace cuboid::dicom
