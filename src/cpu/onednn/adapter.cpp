#include "cpu/onednn/adapter.hpp"

#include <oneapi/dnnl/dnnl.hpp>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace cuboid::cpu::onednn {
namespace {

using Descriptor = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

// Its own ReLU turns NaN into 0, which would hide a fault. An ELU with no negative part does not.
constexpr auto kRectifier = dnnl::algorithm::eltwise_elu;

// It generates code for each primitive, and crashes when it gets no memory for that.
constexpr int64_t kRoomForCodeBytes = 16 << 20;

// A walk through the implementations of one operation.
struct Search {
  dnnl::primitive_desc current;
  std::shared_ptr<void> operation;  // which version 2 points to rather than copies
};

#if DNNL_VERSION_MAJOR >= 3

template <typename Operation, typename... Settings>
Search describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                const Settings&... settings) {
  return {typename Operation::primitive_desc(engine, settings..., attributes, true)};
}

void append_relu(dnnl::post_ops& post_ops) { post_ops.append_eltwise(kRectifier, 0, 0); }

std::string layout_text(const Descriptor& descriptor) {
  return to_text(descriptor.get_padded_dims()) + to_text(descriptor.get_strides()) +
         to_text(descriptor.get_inner_blks()) + to_text(descriptor.get_inner_idxs());
}

#else

template <typename Operation, typename... Settings>
Search describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                const Settings&... settings) {
  const auto operation = std::make_shared<typename Operation::desc>(settings...);
  return {typename Operation::primitive_desc(*operation, attributes, engine, true), operation};
}

void append_relu(dnnl::post_ops& post_ops) { post_ops.append_eltwise(1, kRectifier, 0, 0); }

std::string layout_text(const Descriptor& descriptor) {
  const dnnl_memory_desc_t& data = descriptor.data;
  const dnnl_blocking_desc_t& blocks = data.format_desc.blocking;
  return to_text(std::span(data.padded_dims, data.ndims)) +
         to_text(std::span(blocks.strides, data.ndims)) +
         to_text(std::span(blocks.inner_blks, blocks.inner_nblks)) +
         to_text(std::span(blocks.inner_idxs, blocks.inner_nblks));
}

#endif

Descriptor descriptor_of(const Array& array) { return {array.extents, kFloat, array.strides}; }

Descriptor bias_descriptor(const Request& request) {
  if (!request.has_bias) return {};
  const Extents& result = request.result.extents;
  if (request.kind != Request::Kind::kMatMul) return descriptor_of({{result[1]}, {1}});
  Extents extents(result.size(), 1);
  extents.back() = result.back();
  return descriptor_of({extents, row_major_strides(extents)});
}

dnnl::primitive_attr attributes_of(const Request& request) {
  dnnl::post_ops post_ops;
  for (const PostOp post_op : request.post_ops) {
    if (post_op == PostOp::kRelu) {
      append_relu(post_ops);
    } else {
      post_ops.append_sum();
    }
  }
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(post_ops);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3 || DNNL_VERSION_MINOR >= 5
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // whatever the environment says
#endif
  return attributes;
}

Search start_search(const Request& request, const dnnl::engine& engine,
                    const dnnl::primitive_attr& attributes) {
  const Descriptor source = descriptor_of(request.source);
  const Descriptor bias = bias_descriptor(request);
  const Descriptor result = descriptor_of(request.result);
  if (request.kind == Request::Kind::kMatMul) {
    return describe<dnnl::matmul>(engine, attributes, source, descriptor_of(request.weights), bias,
                                  result);
  }
  const Descriptor weights(request.weights.extents, kFloat, dnnl::memory::format_tag::any);
  Extents gaps = request.dilations;
  for (int64_t& gap : gaps) --gap;
  if (request.kind == Request::Kind::kConvolution) {
    return describe<dnnl::convolution_forward>(
        engine, attributes, kInference, dnnl::algorithm::convolution_direct, source, weights, bias,
        result, request.strides, gaps, request.pads_before, request.pads_after);
  }
  return describe<dnnl::deconvolution_forward>(
      engine, attributes, kInference, dnnl::algorithm::deconvolution_direct, source, weights, bias,
      result, request.strides, gaps, request.pads_before, request.pads_after);
}

template <typename Work>
void translating_errors(const Work& work) {
  try {
    work();
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? ErrorKind::kOutOfMemory : ErrorKind::kInternal,
         "oneDNN failed: {}", error.what());
  }
}

class DnnlPrimitive final : public Primitive {
 public:
  DnnlPrimitive(const Request& request, const dnnl::engine& engine,
                const dnnl::primitive_desc& descriptor, Implementation implementation)
      : implementation_(std::move(implementation)),
        engine_(engine),
        stream_(engine),
        primitive_(descriptor),
        plain_weights_(descriptor_of(request.weights)),
        packed_weights_(descriptor.weights_desc(0)) {
    const auto add = [&](int argument, const Descriptor& memory) {
      arguments_.emplace(argument, dnnl::memory(memory, engine, DNNL_MEMORY_NONE));
    };
    add(DNNL_ARG_SRC, descriptor.src_desc(0));
    add(DNNL_ARG_WEIGHTS, packed_weights_);
    add(DNNL_ARG_DST, descriptor.dst_desc(0));
    if (request.has_bias) add(DNNL_ARG_BIAS, bias_descriptor(request));
    if (implementation_.scratch_bytes > 0) add(DNNL_ARG_SCRATCHPAD, descriptor.scratchpad_desc());
  }

  const Implementation& implementation() const override { return implementation_; }
  std::string weights_layout() const override { return layout_text(packed_weights_); }
  int64_t packed_weights_bytes() const override {
    return static_cast<int64_t>(packed_weights_.get_size());
  }

  void pack_weights(const void* weights, void* target) override {
    require_room(kRoomForCodeBytes);
    translating_errors([&] {
      dnnl::memory from(plain_weights_, engine_, const_cast<void*>(weights));
      dnnl::memory to(packed_weights_, engine_, target);
      dnnl::reorder(from, to).execute(stream_, from, to);
      stream_.wait();
    });
  }

  void run(const Pointers& pointers) override {
    translating_errors([&] {
      point(DNNL_ARG_SRC, pointers.source);
      point(DNNL_ARG_WEIGHTS, pointers.weights);
      point(DNNL_ARG_BIAS, pointers.bias);
      point(DNNL_ARG_DST, pointers.result);
      point(DNNL_ARG_SCRATCHPAD, pointers.scratch);
      primitive_.execute(stream_, arguments_);
      stream_.wait();
    });
  }

 private:
  void point(int argument, const void* address) {
    const auto found = arguments_.find(argument);
    if (found != arguments_.end() && found->second.get_data_handle() != address) {
      found->second.set_data_handle(const_cast<void*>(address));
    }
  }

  Implementation implementation_;
  dnnl::engine engine_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  Descriptor plain_weights_;
  Descriptor packed_weights_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

}  // namespace

std::unique_ptr<Primitive> Primitive::create(
    const Request& request, const std::function<bool(const Implementation&)>& accepts) {
  require_room(kRoomForCodeBytes);
  try {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::primitive_attr attributes = attributes_of(request);
    Search search = start_search(request, engine, attributes);
    dnnl::primitive_desc& descriptor = search.current;
    for (bool found = static_cast<bool>(descriptor); found; found = descriptor.next_impl()) {
      const Implementation implementation{
          descriptor.impl_info_str(),
          static_cast<int64_t>(descriptor.scratchpad_desc().get_size())};
      if (accepts(implementation)) {
        return std::make_unique<DnnlPrimitive>(request, engine, descriptor, implementation);
      }
    }
  } catch (const dnnl::error&) {
    return nullptr;  // it reports some shapes that it cannot do as errors
  }
  return nullptr;
}

}  // namespace cuboid::cpu::onednn
