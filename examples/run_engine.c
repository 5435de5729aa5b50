/* Runs an engine on the GPU with libcuboid_runtime alone.
 *
 *   run_engine ENGINE INPUT[=SHAPE]... OUTPUT...
 *
 * There is one file for each input and output, in the engine's order, of raw row-major elements.
 * An input whose shape is open takes one after its file: scan.raw=1x1x64x64x64. */
#include <cuboid/cuboid.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxRank = 8 };

static void stop(const char* subject, const char* problem) {
  fprintf(stderr, "run_engine: %s: %s\n", subject, problem);
  exit(1);
}

static void check(cuboid_status status) {
  if (status != CUBOID_OK) stop("error", cuboid_last_error());
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) stop("error", "out of memory");
  return memory;
}

/* Cuts "=1x2x3" off `argument`, into `extents`. Without it, the shape is the engine's own. */
static cuboid_shape take_shape(char* argument, const cuboid_tensor_info* input, int64_t* extents) {
  char* next = strrchr(argument, '=');
  if (next == NULL) {
    if (input->size_bytes < 0) stop(input->name, "its shape is open; give it as FILE=1x2x3");
    return input->shape;
  }
  *next = '\0';
  cuboid_shape shape = {extents, 0};
  do {
    extents[shape.rank++] = strtoll(next + 1, &next, 10);
  } while (*next == 'x' && shape.rank < kMaxRank);
  if (*next != '\0') stop(argument, "its shape is not of the form 1x2x3");
  return shape;
}

static void* read_input(const char* path, const cuboid_tensor_info* input) {
  const size_t size = (size_t)input->size_bytes;
  void* data = allocate(size, 1);
  FILE* file = fopen(path, "rb");
  if (file == NULL) stop(path, "cannot be read");
  if (fread(data, 1, size, file) != size || fgetc(file) != EOF) {
    fprintf(stderr, "run_engine: %s: input \"%s\" needs exactly %zu bytes\n", path, input->name,
            size);
    exit(1);
  }
  fclose(file);
  return data;
}

static void write_output(const char* path, const cuboid_tensor_info* output, const void* data) {
  const size_t size = (size_t)output->size_bytes;
  FILE* file = fopen(path, "wb");
  if (file == NULL || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
    stop(path, "cannot be written");
  }
  printf("%s: %s [", path, output->name);
  for (size_t axis = 0; axis < output->shape.rank; ++axis) {
    printf(axis == 0 ? "%lld" : ",%lld", (long long)output->shape.extents[axis]);
  }
  printf("]\n");
}

int main(int count, char** words) {
  if (count < 3) {
    fprintf(stderr, "usage: run_engine ENGINE INPUT[=SHAPE]... OUTPUT...\n");
    return 2;
  }
  cuboid_engine* engine = NULL;
  check(cuboid_engine_open(words[1], NULL, &engine));
  const size_t input_count = cuboid_engine_input_count(engine);
  const size_t output_count = cuboid_engine_output_count(engine);
  if ((size_t)count != 2 + input_count + output_count) {
    fprintf(stderr, "run_engine: %s needs %zu input and %zu output files\n", words[1], input_count,
            output_count);
    return 2;
  }
  char** input_paths = words + 2;
  char** output_paths = input_paths + input_count;

  cuboid_tensor_info info;
  cuboid_shape* shapes = allocate(input_count, sizeof *shapes);
  int64_t* extents = allocate(input_count * kMaxRank, sizeof *extents);
  for (size_t i = 0; i < input_count; ++i) {
    check(cuboid_engine_input(engine, i, &info));
    shapes[i] = take_shape(input_paths[i], &info, extents + (i * kMaxRank));
  }
  cuboid_context* context = NULL;
  check(cuboid_context_create(engine, &context));
  check(cuboid_context_bind(context, shapes, input_count));

  void** inputs = (void**)allocate(input_count + output_count, sizeof *inputs);
  void** outputs = inputs + input_count;
  for (size_t i = 0; i < input_count; ++i) {
    check(cuboid_context_input(context, i, &info));
    inputs[i] = read_input(input_paths[i], &info);
  }
  for (size_t i = 0; i < output_count; ++i) {
    check(cuboid_context_output(context, i, &info));
    outputs[i] = allocate((size_t)info.size_bytes, 1);
  }
  check(
      cuboid_context_run(context, (const void* const*)inputs, input_count, outputs, output_count));
  for (size_t i = 0; i < output_count; ++i) {
    check(cuboid_context_result(context, i, &info));
    write_output(output_paths[i], &info, outputs[i]);
  }

  for (size_t i = 0; i < input_count + output_count; ++i) free(inputs[i]);
  free((void*)inputs);
  free(extents);
  free(shapes);
  cuboid_context_destroy(context);
  cuboid_engine_destroy(engine);
  return 0;
}
