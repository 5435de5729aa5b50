#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string class_name(const Json& entry) {
  return entry.at("name").is_string() ? word(entry.at("name")) : "class " + word(entry.at("label"));
}

std::string timeline_line(const Json& entry) {
  std::string line = fixed(entry.at("start"), 2) + " to " + fixed(entry.at("end"), 2) + " s";
  for (const Json& each : entry.at("top"))
    line += "  " + fixed(each.at("score"), 1, 100) + "% " + class_name(each);
  return line + (entry.at("padded") == true ? "  (padded)\n" : "\n");
}

std::string classify_text(const Arguments& /*arguments*/, const Json& report) {
  std::vector<Row> rows = {{"device", placement(report)},
                           {"video", counted(report.at("frames"), "frame") + ", " +
                                         counted(report.at("clips"), "clip")}};
  add_steps(rows, report);
  if (!report.contains("top")) return "\n" + table(rows);
  std::vector<Row> top;
  for (const Json& each : report.at("top"))
    top.push_back({fixed(each.at("score"), 1, 100) + "%", class_name(each)});
  return table(rows) + "\n" + table(top, 1);
}

void declare_classify(Flags& flags) {
  flags.file("video", "A file or a URL that ffmpeg reads, or - for standard input")
      .placement()
      .value("labels", "FILE", "The classes' names")
      .value("top", "K", "How many classes to show (default: 5)")
      .value("every", "SECONDS", "Give a timeline, with a clip this often")
      .value("average", "WHAT", "probabilities (default) or logits, over clips and crops")
      .value("dump-prepared", "FILE", "Also write what the model was given, as .npy or .npz")
      .group("The recipe for clips (the flags override the preset)")
      .value("preset", "NAME",
             "torchvision (default), torchvision-s3d, mmaction2, mmaction2-x3d, mmaction2-c3d or "
             "pyslowfast")
      .value("frames", "N", "In a clip")
      .value("interval", "N", "Take one frame in N")
      .value("fps", "RATE", "Count frames at this rate; 0 for the video's own")
      .value("clips", "N", "Spread over the video")
      .value("resize", "HxW", "The size of a frame, or one number for its short side")
      .value("crop", "HxW", "The size that the model takes")
      .value("crops", "N", "1 at the centre, or 3 along the long side")
      .value("scale", "X", "The model gets (level / scale - mean) / std")
      .value("mean", "R,G,B", "In the order of the model's channels")
      .value("std", "R,G,B", "In the same order")
      .toggle("--bgr", "Give the model blue first, as OpenCV does");
}

}  // namespace

std::vector<Command> video_commands() {
  return {{.name = "classify",
           .about = "Name the actions in a video",
           .declare = declare_classify,
           .call =
               [](const Arguments& arguments, Options& options) {
                 return classify(arguments.model, arguments.files.at(0), options);
               },
           .text = classify_text,
           .result_text = timeline_line}};
}

}  // namespace cuboid::cli
