// The element cuboidinfer: passes frames on unchanged, with the latest clip's classes as metadata,
// and posts each clip's classes on the bus.
#include <gst/video/gstvideofilter.h>

#include <array>
#include <cstring>
#include <optional>

#include "clip_result.hpp"
#include "cuboid/cuboid.hpp"
#include "rgb_frames.hpp"

namespace {

struct Property {
  const char* name;
  const char* about;
};

// After the first two and before the last, each is the option of the same name.
constexpr auto kProperties = std::to_array<Property>({
    {"model", "An engine, or a model file"},
    {"upright", "true if frames come upright, though a tag still says that they are turned"},
    {"device", "auto, cpu, cuda or cuda:N"},
    {"precision", "fp32, tf32, fp16 or bf16; by default the model's types, with TF32"},
    {"preset", "As for `cuboid classify`"},
    {"labels", "A file of the classes' names"},
    {"every", "Seconds between the starts of clips; by default one follows another"},
    {"options", "Other flags of `cuboid classify`, such as \"crops=1 top=3\""},
});

constexpr const char* kUpright = "rotate-0";

struct State {
  std::array<std::string, kProperties.size()> values;
  std::optional<cuboid::Job> job;
  std::optional<RgbFrames> rgb;
  std::optional<ClipResult> latest;
  std::optional<double> first_seconds;  // of the stream
  int64_t frames = 0;
  std::string orientation = kUpright;
};

struct CuboidInfer {
  GstVideoFilter parent;
  State* state;
};

struct CuboidInferClass {
  GstVideoFilterClass parent;
};

// NOLINTNEXTLINE(bugprone-casting-through-void,
// bugprone-implicit-widening-of-multiplication-result)
G_DEFINE_TYPE(CuboidInfer, cuboid_infer, GST_TYPE_VIDEO_FILTER)

State& state_of(void* element) { return *static_cast<CuboidInfer*>(element)->state; }

void post(void* element, const char* json) {
  State& state = state_of(element);
  const ClipResult& result = state.latest.emplace(json, state.first_seconds.value_or(0));
  gst_element_post_message(
      static_cast<GstElement*>(element),
      gst_message_new_element(static_cast<GstObject*>(element), result.new_structure()));
}

void post_problem(void* element, GstMessageType type, const char* message) {
  gst_element_message_full(static_cast<GstElement*>(element), type, GST_LIBRARY_ERROR,
                           GST_LIBRARY_ERROR_FAILED, g_strdup(message), nullptr, __FILE__, __func__,
                           __LINE__);
}

// No exception may reach GStreamer.
template <typename Work>
bool attempt(void* element, Work work) {
  try {
    work(state_of(element));
    return true;
  } catch (const std::exception& error) {
    post_problem(element, GST_MESSAGE_ERROR, error.what());
    return false;
  }
}

void set_words(cuboid::Options& options, const std::string& line) {
  gchar** split = nullptr;
  if (g_shell_parse_argv(line.c_str(), nullptr, &split, nullptr) == FALSE) {
    throw std::runtime_error(
        "the property \"options\" must be words such as top=3, with closed quotes");
  }
  const std::unique_ptr<gchar*, void (*)(gchar**)> words(split, g_strfreev);
  for (; *split != nullptr; ++split) {
    const std::string word = *split + std::strspn(*split, "-");
    const size_t equals = word.find('=');
    options.set(word.substr(0, equals),
                equals == std::string::npos ? "true" : word.substr(equals + 1));
  }
}

gboolean start(GstBaseTransform* element) {
  return attempt(element, [&](State& state) {
    if (state.values[0].empty()) throw std::runtime_error("set the property \"model\"");
    cuboid::Options options;
    for (size_t i = 2; i + 1 < kProperties.size(); ++i) {
      if (!state.values[i].empty()) options.set(kProperties[i].name, state.values[i]);
    }
    if (!state.values.back().empty()) set_words(options, state.values.back());
    options.on_result([element](const char* result) {
      attempt(element, [&](State&) { post(element, result); });
    });
    options.on_message([element](cuboid_level level, const char* message) {
      post_problem(element, level == CUBOID_WARNING ? GST_MESSAGE_WARNING : GST_MESSAGE_INFO,
                   message);
    });
    state.job.emplace(state.values[0], std::move(options));
    state.job->end_stream();  // loads the engine now, and not at the first frame
    state.first_seconds.reset();
    state.latest.reset();
    state.frames = 0;
  });
}

gboolean stop(GstBaseTransform* element) {
  state_of(element).job.reset();
  return TRUE;
}

cuboid_transfer transfer_of(const GstVideoColorimetry& colours) {
  const bool is_pq = colours.transfer == GST_VIDEO_TRANSFER_SMPTE2084;
  if (!is_pq && colours.transfer != GST_VIDEO_TRANSFER_ARIB_STD_B67) return CUBOID_TRANSFER_SDR;
  if (colours.primaries != GST_VIDEO_COLOR_PRIMARIES_BT2020 &&
      colours.primaries != GST_VIDEO_COLOR_PRIMARIES_UNKNOWN)
    throw std::runtime_error("only HDR in BT.2020's colours can be tone-mapped; convert it to SDR");
  return is_pq ? CUBOID_TRANSFER_PQ : CUBOID_TRANSFER_HLG;
}

double seconds_of(const GstBuffer& buffer, const GstVideoInfo& info, int64_t number) {
  if (GST_CLOCK_TIME_IS_VALID(buffer.pts)) return static_cast<double>(buffer.pts) / GST_SECOND;
  if (info.fps_n <= 0) {
    throw std::runtime_error(
        "the frames have no times and no rate; put a framerate in their caps, or set "
        "do-timestamp=true on the source");
  }
  return static_cast<double>(number) * info.fps_d / info.fps_n;
}

// Older versions of videoflip turn the frames and leave the tag, so the tag cannot be acted on.
void check_upright(const State& state) {
  if (state.orientation == kUpright || state.values[1] == "true") return;
  throw std::runtime_error("the video is tagged " + state.orientation +
                           "; put `videoflip method=automatic` before cuboidinfer, and set "
                           "upright=true");
}

gboolean take_caps(GstVideoFilter* element, GstCaps* /*in*/, GstVideoInfo* info, GstCaps* /*out*/,
                   GstVideoInfo* /*out_info*/) {
  return attempt(element, [&](State& state) { state.rgb.emplace(*info); });
}

// In the place of the video filter's own, which maps the pixels for writing, and so may copy them.
GstFlowReturn take_frame(GstBaseTransform* element, GstBuffer* buffer) {
  const bool succeeded = attempt(element, [&](State& state) {
    if (!state.rgb) throw std::runtime_error("a frame came before its caps");
    const GstVideoInfo& info = state.rgb->info();
    check_upright(state);
    state.job->describe_frames(static_cast<double>(info.par_n) / info.par_d,
                               transfer_of(info.colorimetry));
    const double seconds = seconds_of(*buffer, info, state.frames);
    ++state.frames;
    if (!state.first_seconds) state.first_seconds = seconds;
    state.rgb->read(buffer, [&](const uint8_t* pixels, int row_bytes) {
      state.job->push_frame(pixels, info.width, info.height, row_bytes, seconds);
    });
    if (state.latest) state.latest->attach_to(buffer, info);
  });
  return succeeded ? GST_FLOW_OK : GST_FLOW_ERROR;
}

void note_orientation(State& state, GstEvent* event) {
  if (event->type == GST_EVENT_STREAM_START) state.orientation = kUpright;
  if (event->type != GST_EVENT_TAG) return;
  GstTagList* tags = nullptr;
  gst_event_parse_tag(event, &tags);
  const gchar* stated = nullptr;
  if (gst_tag_list_peek_string_index(tags, GST_TAG_IMAGE_ORIENTATION, 0, &stated) != FALSE)
    state.orientation = stated;
}

gboolean take_event(GstBaseTransform* element, GstEvent* event) {
  attempt(element, [&](State& state) { note_orientation(state, event); });
  if (event->type == GST_EVENT_EOS || event->type == GST_EVENT_FLUSH_STOP) {
    attempt(element, [](State& state) {
      if (state.job) state.job->end_stream();
      state.first_seconds.reset();
      state.latest.reset();
    });
  }
  return static_cast<GstBaseTransformClass*>(cuboid_infer_parent_class)->sink_event(element, event);
}

void define_properties(GObjectClass& object) {
  object.set_property = [](GObject* element, guint id, const GValue* value, GParamSpec*) {
    const char* typed = g_value_get_string(value);
    state_of(element).values.at(id - 1) = typed != nullptr ? typed : "";
  };
  object.get_property = [](GObject* element, guint id, GValue* value, GParamSpec*) {
    g_value_set_string(value, state_of(element).values.at(id - 1).c_str());
  };
  guint id = 0;
  for (const auto& [name, about] : kProperties) {
    g_object_class_install_property(&object, ++id,
                                    g_param_spec_string(name, name, about, "", G_PARAM_READWRITE));
  }
}

void cuboid_infer_class_init(CuboidInferClass* type) {
  GstBaseTransformClass& transform = type->parent.parent_class;
  GstElementClass& element = transform.parent_class;
  GObjectClass& object = element.parent_class.parent_class;
  define_properties(object);
  object.finalize = [](GObject* instance) {
    delete &state_of(instance);
    static_cast<GObjectClass*>(cuboid_infer_parent_class)->finalize(instance);
  };
  GstCaps* caps =
      gst_caps_from_string(GST_VIDEO_CAPS_MAKE("{ RGB, NV12, I420, RGBA, RGBx, BGR, BGRA, BGRx }"));
  gst_element_class_add_pad_template(
      &element, gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
  gst_element_class_add_pad_template(
      &element, gst_pad_template_new("src", GST_PAD_SRC, GST_PAD_ALWAYS, caps));
  gst_caps_unref(caps);
  gst_element_class_set_static_metadata(&element, "cuboid inference", "Filter/Analyzer/Video",
                                        "Classifies clips of the video with a 3D network",
                                        "cuboid");
  transform.start = start;
  transform.stop = stop;
  transform.sink_event = take_event;
  transform.transform_ip = take_frame;
  type->parent.set_info = take_caps;
}

void cuboid_infer_init(CuboidInfer* element) {
  element->state = new State;
  gst_base_transform_set_in_place(&element->parent.element, TRUE);
  gst_base_transform_set_qos_enabled(&element->parent.element, FALSE);  // it would skip frames
}

gboolean register_element(GstPlugin* plugin) {
  return gst_element_register(plugin, "cuboidinfer", GST_RANK_NONE, cuboid_infer_get_type());
}

}  // namespace

#pragma GCC visibility push(default)
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, cuboid, "Inference with cuboid",
                  register_element, CUBOID_VERSION, "Apache 2.0", PACKAGE, "Unknown package origin")
#pragma GCC visibility pop
