// The C API with ownership and exceptions. Needs C++17. cuboid.h documents each call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cuboid/cuboid.h"

// The inline namespace keeps these names apart from the library's own.
namespace cuboid {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(cuboid_status status, const char* message) : std::runtime_error(message), status_(status) {}
  cuboid_status status() const { return status_; }

 private:
  cuboid_status status_;
};

struct TensorInfo {
  std::string name;
  cuboid_type type = CUBOID_FLOAT32;
  std::vector<int64_t> shape;  // -1 where it is not known before a bind
  int64_t size_bytes = -1;
};

namespace detail {

inline void require(cuboid_status status) {
  if (status != CUBOID_OK) throw Error(status, cuboid_last_error());
}

template <typename T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

// Calls a function whose last parameter receives something to release.
template <typename T, typename Function, typename... Arguments>
Handle<T> acquire(void (*release)(T*), Function function, Arguments... arguments) {
  T* result = nullptr;
  require(function(arguments..., &result));
  return {result, release};
}

template <typename Function, typename... Arguments>
std::string report(Function function, Arguments... arguments) {
  return acquire(cuboid_free, function, arguments...).get();
}

template <typename Function, typename Owner>
std::vector<TensorInfo> infos(Function function, const Owner* owner, size_t count) {
  std::vector<TensorInfo> result;
  for (size_t i = 0; i < count; ++i) {
    cuboid_tensor_info info{};
    require(function(owner, i, &info));
    const int64_t* extents = info.shape.extents;
    result.push_back({info.name, info.type, {extents, extents + info.shape.rank}, info.size_bytes});
  }
  return result;
}

inline std::vector<const char*> pointers(const std::vector<std::string>& texts) {
  std::vector<const char*> result;
  for (const std::string& text : texts) result.push_back(text.c_str());
  return result;
}

}  // namespace detail

class Options {
 public:
  using MessageCallback = std::function<void(cuboid_level level, const char* message)>;
  // Returns false to cancel.
  using ProgressCallback = std::function<bool(const char* stage, int64_t done, int64_t total)>;
  using ResultCallback = std::function<void(const char* json)>;

  Options() : handle_(detail::acquire(cuboid_options_destroy, cuboid_options_create)) {}

  Options& set(const std::string& key, const std::string& value) {
    detail::require(cuboid_options_set(handle_.get(), key.c_str(), value.c_str()));
    return *this;
  }

  Options& hold_file(const std::string& path, const void* data, size_t size) {
    detail::require(cuboid_options_hold_file(handle_.get(), path.c_str(), data, size));
    return *this;
  }

  // The callbacks must not throw.
  Options& on_message(MessageCallback callback) {
    on_message_ = std::make_unique<MessageCallback>(std::move(callback));
    const auto forward = [](void* target, cuboid_level level, const char* message) {
      (*static_cast<MessageCallback*>(target))(level, message);
    };
    detail::require(cuboid_options_on_message(handle_.get(), *on_message_ ? +forward : nullptr,
                                              on_message_.get()));
    return *this;
  }

  Options& on_progress(ProgressCallback callback) {
    on_progress_ = std::make_unique<ProgressCallback>(std::move(callback));
    const auto forward = [](void* target, const char* stage, int64_t done, int64_t total) {
      return (*static_cast<ProgressCallback*>(target))(stage, done, total) ? 0 : 1;
    };
    detail::require(cuboid_options_on_progress(handle_.get(), *on_progress_ ? +forward : nullptr,
                                               on_progress_.get()));
    return *this;
  }

  Options& on_result(ResultCallback callback) {
    on_result_ = std::make_unique<ResultCallback>(std::move(callback));
    const auto forward = [](void* target, const char* result) {
      (*static_cast<ResultCallback*>(target))(result);
    };
    detail::require(cuboid_options_on_result(handle_.get(), *on_result_ ? +forward : nullptr,
                                             on_result_.get()));
    return *this;
  }

  const cuboid_options* get() const { return handle_.get(); }

 private:
  detail::Handle<cuboid_options> handle_;
  std::unique_ptr<MessageCallback> on_message_;
  std::unique_ptr<ProgressCallback> on_progress_;
  std::unique_ptr<ResultCallback> on_result_;
};

class Engine {
 public:
  explicit Engine(const std::string& path, const Options& options = {})
      : handle_(detail::acquire(cuboid_engine_destroy, cuboid_engine_open, path.c_str(),
                                options.get())) {}
  Engine(const void* data, size_t size, const Options& options = {})
      : handle_(detail::acquire(cuboid_engine_destroy, cuboid_engine_open_memory, data, size,
                                options.get())) {}

  std::string device() const { return cuboid_engine_device(get()); }
  std::vector<TensorInfo> inputs() const {
    return detail::infos(cuboid_engine_input, get(), cuboid_engine_input_count(get()));
  }
  std::vector<TensorInfo> outputs() const {
    return detail::infos(cuboid_engine_output, get(), cuboid_engine_output_count(get()));
  }
  std::string describe() const { return detail::report(cuboid_engine_describe, get()); }

  const cuboid_engine* get() const { return handle_.get(); }

 private:
  detail::Handle<cuboid_engine> handle_;
};

class Context {
 public:
  explicit Context(const Engine& engine)
      : handle_(detail::acquire(cuboid_context_destroy, cuboid_context_create, engine.get())),
        input_count_(cuboid_engine_input_count(engine.get())),
        output_count_(cuboid_engine_output_count(engine.get())) {}

  void bind(const std::vector<std::vector<int64_t>>& shapes) {
    std::vector<cuboid_shape> views;
    for (const auto& shape : shapes) views.push_back({shape.data(), shape.size()});
    detail::require(cuboid_context_bind(get(), views.data(), views.size()));
  }
  std::vector<TensorInfo> inputs() const {
    return detail::infos(cuboid_context_input, handle_.get(), input_count_);
  }
  std::vector<TensorInfo> outputs() const {
    return detail::infos(cuboid_context_output, handle_.get(), output_count_);
  }
  std::vector<TensorInfo> results() const {
    return detail::infos(cuboid_context_result, handle_.get(), output_count_);
  }

  void run(const std::vector<const void*>& inputs, const std::vector<void*>& outputs) {
    detail::require(
        cuboid_context_run(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }
  void enqueue(const std::vector<const void*>& inputs, const std::vector<void*>& outputs,
               void* stream = nullptr) {
    detail::require(cuboid_context_enqueue(get(), inputs.data(), inputs.size(), outputs.data(),
                                           outputs.size(), stream));
  }
  void reset() { detail::require(cuboid_context_reset(get())); }
  void finish(void* stream = nullptr) { detail::require(cuboid_context_finish(get(), stream)); }

  cuboid_context* get() { return handle_.get(); }

 private:
  detail::Handle<cuboid_context> handle_;
  size_t input_count_;
  size_t output_count_;
};

// The commands. Each returns its JSON report.

inline std::string check(const std::string& path, const Options& options = {}) {
  return detail::report(cuboid_check, path.c_str(), options.get());
}

inline std::string inspect(const std::string& path, const Options& options = {}) {
  return detail::report(cuboid_inspect, path.c_str(), options.get());
}

inline std::string build(const std::string& path, const std::string& engine_path,
                         const Options& options = {}) {
  return detail::report(cuboid_build, path.c_str(), engine_path.c_str(), options.get());
}

struct BuiltEngine {
  detail::Handle<char> data = {nullptr, cuboid_free};  // the engine file's bytes
  size_t size = 0;
  std::string report;
};

inline BuiltEngine build_to_memory(const std::string& path, const Options& options = {}) {
  BuiltEngine built;
  char* data = nullptr;
  const auto report = detail::acquire(cuboid_free, cuboid_build_to_memory, path.c_str(),
                                      options.get(), &data, &built.size);
  built.data.reset(data);
  built.report = report.get();
  return built;
}

inline std::string run(const std::string& path, const std::string& output_path,
                       const Options& options) {
  return detail::report(cuboid_run, path.c_str(), output_path.c_str(), options.get());
}

inline std::string bench(const std::string& path, const Options& options = {}) {
  return detail::report(cuboid_bench, path.c_str(), options.get());
}

inline std::string compare(const std::string& path, const Options& options = {}) {
  return detail::report(cuboid_compare, path.c_str(), options.get());
}

inline std::string selftest(const Options& options = {}) {
  return detail::report(cuboid_selftest, options.get());
}

inline std::string export_model(const std::string& path, const std::string& output_path,
                                const Options& options = {}) {
  return detail::report(cuboid_export, path.c_str(), output_path.c_str(), options.get());
}

inline std::string segment(const std::string& path, const std::vector<std::string>& scans,
                           const std::string& output_path, const Options& options = {}) {
  return detail::report(cuboid_segment, path.c_str(), detail::pointers(scans).data(), scans.size(),
                        output_path.c_str(), options.get());
}

inline std::string classify(const std::string& path, const std::string& video,
                            const Options& options = {}) {
  return detail::report(cuboid_classify, path.c_str(), video.c_str(), options.get());
}

class Job {
 public:
  explicit Job(const std::string& path, Options options = {})
      : options_(std::move(options)),
        handle_(
            detail::acquire(cuboid_job_destroy, cuboid_job_create, path.c_str(), options_.get())) {}

  std::string segment(const std::vector<std::string>& scans, const std::string& output_path) {
    return detail::report(cuboid_job_segment, get(), detail::pointers(scans).data(), scans.size(),
                          output_path.c_str());
  }
  std::string classify(const std::string& video) {
    return detail::report(cuboid_job_classify, get(), video.c_str());
  }
  std::string classify_each(const std::vector<std::string>& videos) {
    return detail::report(cuboid_job_classify_each, get(), detail::pointers(videos).data(),
                          videos.size());
  }
  void describe_frames(double pixel_aspect, cuboid_transfer transfer) {
    detail::require(cuboid_job_describe_frames(get(), pixel_aspect, transfer));
  }
  void push_frame(const uint8_t* rgb, int32_t width, int32_t height, int64_t row_bytes,
                  double seconds) {
    detail::require(cuboid_job_push_frame(get(), rgb, width, height, row_bytes, seconds));
  }
  void end_stream() { detail::require(cuboid_job_end_stream(get())); }

  cuboid_job* get() { return handle_.get(); }

 private:
  Options options_;  // owns the callbacks
  detail::Handle<cuboid_job> handle_;
};

}  // namespace v1
}  // namespace cuboid
