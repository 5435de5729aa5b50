#include "api/options.hpp"

#include "api/boundary.hpp"
#include "api/option_keys.hpp"

namespace cuboid::api {
namespace {

const Key& find_key(std::string_view name) {
  std::vector<std::string> names = recipe_keys();
  for (const auto group : {build_keys, array_keys, volume_keys, scan_keys, video_keys}) {
    for (const Key& key : group()) {
      if (key.name == name) return key;
      names.emplace_back(key.name);
    }
  }
  fail("there is no option \"{}\"; the options are {}", name, join(names, ", "));
}

void set_option(cuboid_options& options, std::string_view name, std::string_view value) {
  const Key* key = std::ranges::count(recipe_keys(), name) > 0 ? nullptr : &find_key(name);
  try {
    if (key != nullptr) return key->set(options, value);
    RecipeSettings& flags = options.segment.recipe.flags;
    std::string whole(value);
    // Steps add up, so that a caller may give a list one at a time.
    if (const auto earlier = flags.find(name);
        earlier != flags.end() && (name == "steps" || name == "cleanup"))
      whole = earlier->second + "; " + whole;
    Recipe trial;
    set_in_recipe(trial, name, whole);
    flags[std::string(name)] = whole;
  } catch (const Error& expected) {
    fail("the option \"{}\" is \"{}\", but takes {}", name, value, expected.what());
  }
}

}  // namespace
}  // namespace cuboid::api

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_options_create(cuboid_options** options) {
  return creating(options, [] { return std::make_unique<cuboid_options>(); });
}

void cuboid_options_destroy(cuboid_options* options) { delete options; }

cuboid_status cuboid_options_set(cuboid_options* options, const char* key, const char* value) {
  return guarded([&] {
    set_option(*required(options, "options"), required(key, "key"), required(value, "value"));
  });
}

cuboid_status cuboid_options_hold_file(cuboid_options* options, const char* path, const void* data,
                                       size_t size) {
  return guarded([&] {
    const auto bytes = required(static_cast<const std::byte*>(data), size, "data");
    required(options, "options")->build.memory_files[required(path, "path")] = bytes;
  });
}

cuboid_status cuboid_options_on_message(cuboid_options* options, cuboid_message_callback callback,
                                        void* user_data) {
  return guarded([&] {
    required(options, "options")->build.reporter.on_message = [=](Reporter::Level level,
                                                                  std::string_view message) {
      if (callback == nullptr) return;
      callback(user_data, level == Reporter::Level::kWarning ? CUBOID_WARNING : CUBOID_NOTE,
               std::string(message).c_str());
    };
  });
}

cuboid_status cuboid_options_on_progress(cuboid_options* options, cuboid_progress_callback callback,
                                         void* user_data) {
  return guarded([&] {
    required(options, "options")->build.reporter.on_progress = [=](std::string_view stage,
                                                                   int64_t done, int64_t total) {
      return callback == nullptr ||
             callback(user_data, std::string(stage).c_str(), done, total) == 0;
    };
  });
}

cuboid_status cuboid_options_on_result(cuboid_options* options, cuboid_result_callback callback,
                                       void* user_data) {
  return guarded([&] {
    auto& on_result = required(options, "options")->build.reporter.on_result;
    on_result = [=](std::string_view result) { callback(user_data, std::string(result).c_str()); };
    if (callback == nullptr) on_result = nullptr;
  });
}
