#include "jobs/video/clip_layout.hpp"

#include "base/error.hpp"
#include "runtime/ports.hpp"

namespace cuboid {

ClipShape clip_shape(const std::string& model, const Signature& signature, const Port& port,
                     const std::string& layout) {
  Extents extents;
  for (const Dim& dim : port.type.shape) extents.push_back(dim.is_constant() ? dim.value() : 0);
  std::vector<std::string> certain;
  std::vector<std::string> possible;
  for (const char* order : {"CTHW", "TCHW", "THWC"}) {
    const std::string each = std::string(extents.size() == 6 ? "NV" : "N") + order;
    if (each.size() != extents.size() || signature.inputs.size() > 2) break;
    const int64_t colours = extents[each.find('C')];
    if (colours != 3 && colours != 0) continue;
    if (each == layout) return {each, extents};
    (colours == 3 ? certain : possible).push_back(each);
  }
  const std::string takes = text("\"{}\" takes {}", model, ports_text(signature, signature.inputs));
  const std::vector<std::string>& fitting = certain.empty() ? possible : certain;
  if (fitting.empty()) {
    fail(
        "{}, but classify needs one or two inputs of [batch, 3, frames, height, width], [batch, "
        "frames, 3, height, width] or [batch, frames, height, width, 3]; an axis of views may "
        "follow the batch",
        takes);
  }
  if (layout.empty() && fitting.size() == 1) return {fitting[0], extents};
  fail("{}, which {}; give --layout {} (C is the colours, and T the frames)", takes,
       layout.empty() ? "does not show where the colours are" : "cannot be " + layout,
       join(fitting, " or --layout "));
}

}  // namespace cuboid
