#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "cuboid/cuboid.hpp"

namespace cuboid {
namespace {

using testing::HasSubstr;

constexpr const char* kFixedModel = CASES "/onnx_c3d/model.onnx";
constexpr const char* kOpenModel = CASES "/onnx_dynamic_shapes/model.onnx";

Engine on_cpu(const char* path) { return Engine(path, Options().set("device", "cpu")); }

// The outputs for an input that depends on `seed`. The models here have float32 ports.
std::vector<std::vector<float>> results(Context& context, float seed, bool enqueue = false) {
  std::vector<float> input(context.inputs().at(0).size_bytes / sizeof(float));
  for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(seed * static_cast<float>(i));
  std::vector<std::vector<float>> outputs;
  std::vector<void*> pointers;
  for (const TensorInfo& info : context.outputs()) {
    pointers.push_back(outputs.emplace_back(info.size_bytes / sizeof(float)).data());
  }
  if (enqueue) {
    context.enqueue({input.data()}, pointers);
    context.finish();
  } else {
    context.run({input.data()}, pointers);
  }
  return outputs;
}

TEST(Api, AFixedEngineStartsBoundAndItsContextOutlivesIt) {
  Context context(on_cpu(kFixedModel));
  EXPECT_EQ(results(context, 1), results(context, 1, true));
  EXPECT_NE(results(context, 1), results(context, 2));
}

TEST(Api, ARunGivesTheSizeOfACountedOutput) {
  const Engine engine = on_cpu(CASES "/onnx_nms_people/model.onnx");
  ASSERT_EQ(engine.outputs().size(), 1);
  EXPECT_THAT(engine.outputs()[0].shape, testing::ElementsAre(-1, 3));
  Context context(engine);
  EXPECT_THAT(context.outputs()[0].shape, testing::ElementsAre(10, 3));
  const std::vector<float> boxes(80);
  std::vector<float> scores(20);
  scores[7] = 1;
  std::vector<int64_t> kept(30);
  context.enqueue({boxes.data(), scores.data()}, {kept.data()});
  context.finish();
  EXPECT_THAT(context.results()[0].shape, testing::ElementsAre(1, 3));
  EXPECT_EQ(kept[2], 7);
}

TEST(Api, AnOpenEngineTakesOneShapeAfterAnother) {
  const Engine engine = on_cpu(kOpenModel);
  EXPECT_EQ(engine.device(), "cpu");
  EXPECT_THAT(engine.describe(), HasSubstr("\"layers\":[{"));
  const TensorInfo input = engine.inputs().at(0);
  EXPECT_THAT(input.shape, testing::ElementsAre(-1, testing::Gt(0), -1, -1, -1));
  EXPECT_EQ(input.size_bytes, -1);

  Context context(engine);
  EXPECT_THROW(context.outputs(), Error);
  const std::vector<int64_t> small = {1, input.shape[1], 4, 8, 12};
  context.bind({small});
  const auto first = results(context, 1);
  context.bind({{2, input.shape[1], 8, 12, 16}});
  EXPECT_EQ(context.outputs().at(0).shape.at(0), 2);
  EXPECT_NE(results(context, 1), first);
  EXPECT_THROW(context.bind({{1, 2}}), Error);
  context.bind({small});
  EXPECT_EQ(results(context, 1), first);
}

TEST(Api, AModelInMemoryBecomesAnEngineInMemory) {
  std::string model(std::filesystem::file_size(kFixedModel), '\0');
  std::ifstream(kFixedModel, std::ios::binary).read(model.data(), std::ssize(model));
  Options options;
  options.set("device", "cpu")
      .set("metadata", "ours")
      .hold_file("held", model.data(), model.size());
  EXPECT_THAT(check("held", options), HasSubstr("\"supported\":true"));
  const BuiltEngine built = build_to_memory("held", options);
  EXPECT_THAT(built.report, HasSubstr("\"built_for\":\"cpu\""));
  EXPECT_THROW(Engine(built.data.get(), built.size - 1), Error);

  const Engine engine(built.data.get(), built.size, options);
  EXPECT_THAT(engine.describe(), HasSubstr("\"metadata\":\"ours\""));
  Context of_engine(engine);
  Context of_model(Engine(model.data(), model.size(), options));
  Context of_file(on_cpu(kFixedModel));
  std::fill_n(built.data.get(), built.size, 0);
  std::ranges::fill(model, 0);
  EXPECT_EQ(results(of_engine, 1), results(of_file, 1));
  EXPECT_EQ(results(of_model, 1), results(of_file, 1));
}

TEST(Api, ThreadsShareAnEngine) {
  const Engine engine = on_cpu(kFixedModel);
  const auto repeat = [&engine](float seed) {
    Context context(engine);
    auto first = results(context, seed);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(results(context, seed), first);
    return first;
  };
  std::vector<std::vector<float>> beside;
  std::thread other([&] { beside = repeat(1); });
  repeat(2);
  other.join();
  EXPECT_EQ(beside, repeat(1));
}

TEST(Api, AFailureHasAStatusAndAMessageOfItsThread) {
  cuboid_engine* engine = nullptr;
  EXPECT_EQ(cuboid_engine_open("absent.onnx", nullptr, &engine), CUBOID_ERROR_IO);
  EXPECT_EQ(engine, nullptr);
  std::thread([] { EXPECT_STREQ(cuboid_last_error(), ""); }).join();
  EXPECT_THAT(cuboid_last_error(), HasSubstr("absent.onnx"));
}

TEST(Api, BadArgumentsAreErrors) {
  const Engine engine = on_cpu(kFixedModel);
  Context context(engine);
  cuboid_tensor_info info{};
  EXPECT_EQ(cuboid_options_create(nullptr), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_options_set(nullptr, "device", "cpu"), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_engine_open(kFixedModel, nullptr, nullptr), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_engine_input(nullptr, 0, &info), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_engine_input(engine.get(), 1, &info), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_context_bind(context.get(), nullptr, 1), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_context_run(context.get(), nullptr, 0, nullptr, 0), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_check(nullptr, nullptr, nullptr), CUBOID_ERROR_INVALID);
  EXPECT_EQ(cuboid_check(kFixedModel, nullptr, nullptr), CUBOID_OK);
  EXPECT_THROW(Options().set("colour", "red"), Error);
}

TEST(Api, MessagesReachTheCallback) {
  std::string said;
  Options options;
  options.set("device", "cpu").set("precision", "fp16");
  options.on_message([&](cuboid_level /*level*/, const char* message) { said += message; });
  const Engine engine(kFixedModel, options);
  EXPECT_THAT(said, HasSubstr("FP32"));
}

TEST(Api, ProgressCancelsABuild) {
  const std::string path = testing::TempDir() + "cuboid-cancelled.engine";
  Options options;
  options.set("target", "sm_80").on_progress([](auto...) { return false; });
  EXPECT_EQ(cuboid_build(kFixedModel, path.c_str(), options.get(), nullptr), CUBOID_ERROR_CANCELLED)
      << cuboid_last_error();
  EXPECT_NE(access(path.c_str(), F_OK), 0);
}

}  // namespace
}  // namespace cuboid
