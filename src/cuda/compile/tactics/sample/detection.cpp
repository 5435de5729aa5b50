#include "cuda/compile/tactics/sample/detection.hpp"

#include "cuda/compile/tactics/reduce/lanes.hpp"

namespace cuboid::cuda {

Kernel roi_align_kernel(const RoiAlign& op, const View& x, const View& boxes, const View& images,
                        const View& y) {
  KernelSource source("sample/roi_align.cuh");
  source.type("X", x.type);
  source.constant("kRows", op.height);
  source.constant("kColumns", op.width);
  source.constant("kSamples", op.samples);
  source.real("kScale", op.scale);
  source.flag("kHalfPixel", op.half_pixel);
  source.flag("kMaximum", op.maximum);
  source.extents("in", {x.shape.begin(), x.shape.end() - 1});
  source.sizes("x_stride", x.strides_elems);
  source.sizes("boxes_stride", boxes.strides_elems);
  source.size("images_step", images.strides_elems[0]);
  source.input("x", x);
  source.input("boxes", boxes);
  source.input("images", images);
  return finish_row_items(source, {.target = y}, widest_vector(x));
}

Kernel suppress_kernel(const View& boxes, const View& groups, const View& threshold,
                       const View& y) {
  KernelSource source("sample/suppress.cuh");
  source.constant("kAxes", boxes.shape[2].value() / 2);
  source.extent("length", boxes.shape[1]);
  source.needs_int32(boxes.shape[1] + kBlockLanes);
  source.extent("most", y.shape[1]);
  source.sizes("boxes_stride", boxes.strides_elems);
  source.sizes("groups_stride", groups.strides_elems);
  source.sizes("y_stride", y.strides_elems);
  source.input("boxes", boxes);
  source.input("groups", groups);
  source.input("threshold", threshold);
  source.output("y", y);
  return finish_lanes(source, y.shape[0], kBlockLanes);
}

}  // namespace cuboid::cuda
