#include "jobs/volume/segment.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/files.hpp"
#include "builder/builder.hpp"
#include "jobs/arrays/convert.hpp"
#include "jobs/volume/labels.hpp"
#include "jobs/volume/nifti.hpp"
#include "runtime/context.hpp"
#include "runtime/ports.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

// The scans as one tensor [channels, k, j, i], ready for the model.
struct Prepared {
  Tensor voxels;
  Geometry geometry;
  std::vector<std::string> intensity;  // what was applied to each channel
};

Extents grid_of(const Tensor& voxels) {
  return {voxels.extents().begin() + 1, voxels.extents().end()};
}

std::string ijk_text(const Extents& kji) { return text("{}x{}x{}", kji[2], kji[1], kji[0]); }

bool nearly_equal(std::span<const double> a, std::span<const double> b) {
  return std::ranges::equal(a, b, [](double x, double y) { return std::abs(x - y) <= 1e-3; });
}

// As far as the two headers can be compared.
bool same_placement(const Geometry& a, const Geometry& b) {
  if (a.sform_code > 0 && b.sform_code > 0) return nearly_equal(a.sform, b.sform);
  if (a.qform_code > 0 && b.qform_code > 0 && !nearly_equal(a.qform, b.qform)) return false;
  return nearly_equal(std::span(a.pixdim).subspan(1), std::span(b.pixdim).subspan(1));
}

std::vector<Volume> read_scans(const std::vector<std::string>& paths, const Reporter& reporter) {
  if (paths.empty()) fail("no scan is given");
  std::vector<Volume> scans;
  for (const std::string& path : paths) {
    const Volume& scan = scans.emplace_back(read_nifti(path, reporter));
    if (grid_of(scan.voxels) != grid_of(scans[0].voxels)) {
      fail("\"{}\" has {} voxels and \"{}\" has {}; the channels of a scan must share one grid",
           paths[0], ijk_text(grid_of(scans[0].voxels)), path, ijk_text(grid_of(scan.voxels)));
    }
    if (scans.size() > 1 && !same_placement(scan.geometry, scans[0].geometry)) {
      fail("\"{}\" and \"{}\" lie differently in space; resample one onto the other's grid",
           paths[0], path);
    }
  }
  return scans;
}

Prepared prepare(const std::vector<std::string>& paths, Intensity rule, const Reporter& reporter) {
  const std::vector<Volume> scans = read_scans(paths, reporter);
  Extents extents = scans[0].voxels.extents();
  for (size_t i = 1; i < scans.size(); ++i) extents[0] += scans[i].voxels.extents()[0];
  Prepared prepared{Tensor(DType::kF32, extents), scans[0].geometry};

  const int64_t voxel_count = element_count(grid_of(prepared.voxels));
  auto* next = prepared.voxels.mutable_data<float>();
  for (size_t i = 0; i < scans.size(); ++i) {
    const std::span own(next, scans[i].voxels.count());
    next = std::copy_n(scans[i].voxels.data<float>(), own.size(), next);
    if (const int64_t count = zero_non_finite(own); count > 0) {
      reporter.warn(text("\"{}\" has {} NaN or infinite voxels, taken as 0", paths[i], count));
    }
    try {
      for (int64_t start = 0; start < std::ssize(own); start += voxel_count) {
        prepared.intensity.push_back(normalise(own.subspan(start, voxel_count), rule));
      }
    } catch (const Error& error) {
      fail(error.kind(), "the scan \"{}\": {}", paths[i], error.what());
    }
  }
  return prepared;
}

Extents batch_of_one(const Extents& ckji, bool channels_last) {
  Extents extents = {1, ckji[1], ckji[2], ckji[3]};
  extents.insert(channels_last ? extents.end() : extents.begin() + 1, ckji[0]);
  return extents;
}

bool accepts(const Shape& shape, const Extents& extents) {
  return std::ranges::equal(shape, extents, [](const Dim& dim, int64_t extent) {
    return !dim.is_constant() || dim.value() == extent;
  });
}

// The channels are the end of the shape that is fixed, or the shorter end if both are.
bool looks_channels_last(const Shape& shape) {
  const Dim& first = shape[1];
  const Dim& last = shape[4];
  return last.is_constant() && (!first.is_constant() || last.value() < first.value());
}

// Fails, saying what to change, unless the model takes the scan in one of the two layouts.
bool takes_channels_last(const std::string& source, const Signature& signature,
                         const Extents& ckji) {
  if (signature.inputs.size() != 1 || signature.inputs[0].type.rank() != 5) {
    fail("\"{}\" takes {}, but segment needs one input of rank 5: batch, channels and three axes",
         source, ports_text(signature, signature.inputs));
  }
  const Port& input = signature.inputs[0];
  const Shape& shape = input.type.shape;
  const bool likely = looks_channels_last(shape);
  if (accepts(shape, batch_of_one(ckji, likely))) return likely;
  // An open axis accepts any count, so only a fixed one can show that the guess was wrong.
  if (shape[likely ? 1 : 4].is_constant() && accepts(shape, batch_of_one(ckji, !likely))) {
    return !likely;
  }
  const std::string takes = text("\"{}\" takes {}", source, ports_text(signature, {input}));
  const Dim& channels = shape[likely ? 4 : 1];
  if (channels != Dim(ckji[0]) && channels.is_constant()) {
    fail("{}, with {} channel(s), but the scan has {}; give one 3-D scan per channel", takes,
         channels.value(), ckji[0]);
  }
  std::vector<std::string> wanted;
  for (const int64_t extent : batch_of_one(ckji, likely)) wanted.push_back(std::to_string(extent));
  fail(
      "{}, but the scan's {} voxels make [{}]; resample the scan, or, if the network is fully "
      "convolutional, give the model --shape {}={}",
      takes, ijk_text({ckji.begin() + 1, ckji.end()}), join(wanted, ","), input.name,
      join(wanted, "x"));
}

Tensor in_layout(const Tensor& voxels, bool channels_last) {
  const Extents extents = batch_of_one(voxels.extents(), channels_last);
  const int64_t channels = voxels.extents()[0];
  if (!channels_last || channels == 1) return voxels.reshaped(extents);
  Tensor result(DType::kF32, extents);
  const int64_t voxel_count = voxels.count() / channels;
  auto* target = result.mutable_data<float>();
  for (int64_t voxel = 0; voxel < voxel_count; ++voxel) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      *target++ = voxels.data<float>()[(channel * voxel_count) + voxel];
    }
  }
  return result;
}

// Whether the scores are channels-last. They usually share the input's layout.
bool scores_layout(const Extents& scores, const Extents& kji, bool input_channels_last) {
  if (scores == Extents{1, kji[0], kji[1], kji[2]}) return false;
  if (scores.size() == 5 && element_count(scores) > 0) {
    for (const bool last : {input_channels_last, !input_channels_last}) {
      if (scores == batch_of_one({scores[last ? 4 : 1], kji[0], kji[1], kji[2]}, last)) return last;
    }
  }
  fail(
      "it is {}, which is not a score for each of the scan's {} voxels; check that the model "
      "segments, or choose another output with --outputs",
      to_text(scores), to_text(kji));
}

Json label_counts(const Tensor& labels) {
  std::vector<int64_t> counts(size_t{UINT16_MAX} + 1);
  for (int64_t i = 0; i < labels.count(); ++i) ++counts[labels.integer(i)];
  std::vector<Json> items;
  for (size_t label = 0; label < counts.size(); ++label) {
    if (counts[label] == 0) continue;
    items.push_back(Json::object({{"label", label}, {"voxels", counts[label]}}));
  }
  return Json::array(items);
}

}  // namespace

Json segment(const std::string& source, const std::vector<std::string>& scans,
             const std::string& output_path, const SegmentOptions& segment_options,
             BuildOptions options) {
  const Reporter& reporter = options.reporter;
  check_nifti_name(output_path);
  check_output_path(output_path, scans);
  const Prepared prepared = prepare(scans, segment_options.intensity, reporter);
  const Extents kji = grid_of(prepared.voxels);

  const Signature declared = peek_inputs(source, options);
  const bool channels_last = takes_channels_last(source, declared, prepared.voxels.extents());
  const Port& port = declared.inputs[0];
  const Tensor input = converted_for_input(in_layout(prepared.voxels, channels_last),
                                           port.type.element, port.name, reporter);
  options.data_shapes = {{port.name, input.extents()}};
  Context context(open_engine(source, options));
  const std::vector<Port>& outputs = context.engine().signature.outputs;
  if (outputs.empty()) fail("\"{}\" has no outputs", source);
  if (outputs.size() > 1) {
    reporter.note(text("labelling \"{}\", the first of {} outputs; --outputs chooses another",
                       outputs[0].name, outputs.size()));
  }
  const auto about_output = [&](auto work) {
    try {
      return work();
    } catch (const Error& error) {
      fail(error.kind(), "the output \"{}\": {}", outputs[0].name, error.what());
    }
  };

  const HostTensors host = context.prepare({&input, 1});
  const Tensor& scores = host.outputs[0];
  const bool scores_last =
      about_output([&] { return scores_layout(scores.extents(), kji, channels_last); });
  context.run(host.bindings());
  const Labels labels =
      about_output([&] { return to_labels(scores, kji, scores_last, segment_options.threshold); });
  write_label_nifti(output_path, labels.values, prepared.geometry);

  Json::Members members = placement_json(context.engine());
  members.insert(members.end(), {{"size", Json::array({kji[2], kji[1], kji[0]})},
                                 {"layout", channels_last ? "channels-last" : "channels-first"},
                                 {"intensity", Json::array_of(prepared.intensity)},
                                 {"labelling", labels.rule},
                                 {"labels", label_counts(labels.values)}});
  return Json::object(members);
}

}  // namespace cuboid
