#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string class_name(const Json& entry) {
  return entry.at("name").is_string() ? word(entry.at("name")) : "class " + word(entry.at("label"));
}

std::string timeline_line(const Json& entry) {
  std::string line = entry.contains("video") ? word(entry.at("video")) + "  " : "";
  line += fixed(entry.at("start"), 2) + " to " + fixed(entry.at("end"), 2) + " s";
  for (const Json& each : entry.at("top"))
    line += "  " + fixed(each.at("score"), 1, 100) + "% " + class_name(each);
  return line + (entry.at("padded") == true ? "  (padded)\n" : "\n");
}

std::string video_text(const Json& report) {
  std::vector<Row> rows = {
      {"device", placement(report)},
      {"video", word(report.at("video")) + ", " + counted(report.at("frames"), "frame") + ", " +
                    counted(report.at("clips"), "clip")}};
  add_steps(rows, report);
  if (!report.contains("top")) return "\n" + table(rows);
  std::vector<Row> top;
  for (const Json& each : report.at("top"))
    top.push_back({fixed(each.at("score"), 1, 100) + "%", class_name(each)});
  return table(rows) + "\n" + table(top, 1);
}

std::string classify_text(const Arguments& /*arguments*/, const Json& report) {
  if (!report.contains("cases")) return video_text(report);
  std::string result;
  for (const Json& each : report.at("cases")) result += video_text(each) + "\n";
  for (const Json& failure : report.at("failures"))
    result += "failed: " + word(failure.at("video")) + ": " + word(failure.at("error")) + "\n";
  return result + counted(report.at("cases").size(), "video") + " classified, " +
         std::to_string(report.at("failures").size()) + " failed.\n";
}

std::string classify_videos(const Arguments& arguments, Options& options) {
  if (arguments.files.size() == 1) return classify(arguments.model, arguments.files[0], options);
  return Job(arguments.model, std::move(options)).classify_each(arguments.files);
}

void declare_classify(Flags& flags) {
  flags
      .files("videos",
             "Files or URLs that ffmpeg reads, folders of frames, or - for standard input")
      .placement()
      .value("labels", "FILE", "The classes' names")
      .value("top", "K", "How many classes to show (default: 5)")
      .value("every", "SECONDS", "Give a timeline, with a clip this often")
      .value("scores", "KIND", "logits or probabilities, where the model does not show which")
      .value("frame-rate", "RATE", "The rate at which a folder's frames were taken")
      .toggle("--allow-damage", "Classify what can be read of a damaged video")
      .value("dump-prepared", "FILE", "Also write what the model was given, as .npy or .npz")
      .value("recipe", "FILE", "A saved recipe; the flags below override it");
  declare_clip_recipe(flags);
}

}  // namespace

void declare_clip_recipe(Flags& flags) {
  flags.group("The recipe for clips (the flags override the preset)")
      .value("preset", "NAME|FILE",
             "torchvision[-s3d|-mvit|-swin], mmaction2[-x3d|-c3d|-mvit|-swin], pyslowfast, raw "
             "(levels of 0 to 255), or transformers' preprocessor_config.json")
      .value("layout", "AXES", "NCTHW, NTCHW or NTHWC, where the shape does not show which")
      .value("frames", "N", "In a clip")
      .value("interval", "N", "Take one frame in N; or spread, for a clip of the whole video")
      .value("fps", "RATE", "Count frames at this rate; 0 for the video's own")
      .value("clips", "N", "Spread over the video")
      .value("resize", "HxW", "The size of a frame, or one number for its short side")
      .value("resample", "FILTER", "bilinear, pillow-bilinear or pillow-bicubic")
      .value("crop", "HxW", "The size that the model takes")
      .value("crops", "N", "1 at the centre, or 3 along the long side")
      .value("scale", "X", "The model gets (level / scale - mean) / std")
      .value("mean", "R,G,B", "In the order of the model's channels")
      .value("std", "R,G,B", "In the same order")
      .toggle("--bgr", "Give the model blue first, as OpenCV does")
      .value("average", "WHAT", "probabilities (default) or logits, over clips and crops");
}

std::vector<Command> video_commands() {
  return {{.name = "classify",
           .about = "Name the actions in videos",
           .declare = declare_classify,
           .call = classify_videos,
           .text = classify_text,
           .failed =
               [](const Json& report) {
                 return report.contains("failures") && !report.at("failures").empty();
               },
           .result_text = timeline_line}};
}

}  // namespace cuboid::cli
