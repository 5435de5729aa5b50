/* The C API of cuboid. docs/c-api.md is its manual.
 *
 * A function that returns a status leaves its results null or untouched when it fails, and
 * cuboid_last_error() then says why. Null options mean the defaults. Reports are UTF-8 JSON, which
 * the caller releases with cuboid_free(); a null `report` asks for none. */
#ifndef CUBOID_CUBOID_H
#define CUBOID_CUBOID_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define CUBOID_API
#else
#define CUBOID_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(performance-enum-size): C gives an enum no smaller type */
typedef enum cuboid_status {
  CUBOID_OK = 0,
  CUBOID_ERROR_INVALID = 1,     /* a file, shape or argument is wrong */
  CUBOID_ERROR_UNSUPPORTED = 2, /* valid, but cuboid cannot do it */
  CUBOID_ERROR_IO = 3,
  CUBOID_ERROR_DEVICE = 4, /* the driver, the GPU or NVRTC */
  CUBOID_ERROR_OUT_OF_MEMORY = 5,
  CUBOID_ERROR_CANCELLED = 6,
  CUBOID_ERROR_INTERNAL = 7
} cuboid_status;

typedef enum cuboid_type {
  CUBOID_FLOAT32 = 0,
  CUBOID_FLOAT16 = 1,
  CUBOID_BFLOAT16 = 2,
  CUBOID_FLOAT64 = 3,
  CUBOID_INT8 = 4,
  CUBOID_UINT8 = 5,
  CUBOID_INT16 = 6,
  CUBOID_UINT16 = 7,
  CUBOID_INT32 = 8,
  CUBOID_UINT32 = 9,
  CUBOID_INT64 = 10,
  CUBOID_UINT64 = 11,
  CUBOID_BOOL = 12 /* one byte, 0 or 1 */
} cuboid_type;

typedef enum cuboid_level { CUBOID_NOTE = 0, CUBOID_WARNING = 1 } cuboid_level;

/* How levels stand for light. The last two are the HDR of BT.2100, with BT.2020's colours. */
typedef enum cuboid_transfer {
  CUBOID_TRANSFER_SDR = 0,
  CUBOID_TRANSFER_PQ = 1,
  CUBOID_TRANSFER_HLG = 2
} cuboid_transfer;
/* NOLINTEND(performance-enum-size) */

typedef struct cuboid_options cuboid_options;
typedef struct cuboid_engine cuboid_engine;   /* immutable: threads may share one */
typedef struct cuboid_context cuboid_context; /* for one thread at a time */
typedef struct cuboid_job cuboid_job;         /* for one thread at a time */

typedef struct cuboid_shape {
  const int64_t* extents;
  size_t rank;
} cuboid_shape;

/* A dense row-major input or output. What is not known before a bind is -1. */
typedef struct cuboid_tensor_info {
  const char* name;
  cuboid_type type;
  cuboid_shape shape;
  int64_t size_bytes;
} cuboid_tensor_info;

CUBOID_API const char* cuboid_version(void);
/* The message of this thread's latest failure. It lasts until that thread's next one. */
CUBOID_API const char* cuboid_last_error(void);
/* Releases a report, or the result of cuboid_build_to_memory(). */
CUBOID_API void cuboid_free(char* report);

/* ---- Options ---- */

typedef void (*cuboid_message_callback)(void* user_data, cuboid_level level, const char* message);
/* Called on the thread that started the work. Returns 0 to go on, anything else to cancel. */
typedef int (*cuboid_progress_callback)(void* user_data, const char* stage, int64_t done,
                                        int64_t total);
/* Takes each entry of a video's timeline as it comes, as JSON, on the thread that started the work.
 */
typedef void (*cuboid_result_callback)(void* user_data, const char* result);

CUBOID_API cuboid_status cuboid_options_create(cuboid_options** options);
CUBOID_API void cuboid_options_destroy(cuboid_options* options);
/* Keys and values are spelt as the command's flags: ("precision", "fp16"), ("shape", "x=1x3x8"). */
CUBOID_API cuboid_status cuboid_options_set(cuboid_options* options, const char* key,
                                            const char* value);
/* A call that is given `path` as its model or engine reads these bytes, and not that file. Files
 * that the model names are still sought beside `path`. The bytes must last as long as the options,
 * and any job that is made with them. */
CUBOID_API cuboid_status cuboid_options_hold_file(cuboid_options* options, const char* path,
                                                  const void* data, size_t size);
CUBOID_API cuboid_status cuboid_options_on_message(cuboid_options* options,
                                                   cuboid_message_callback callback,
                                                   void* user_data);
CUBOID_API cuboid_status cuboid_options_on_progress(cuboid_options* options,
                                                    cuboid_progress_callback callback,
                                                    void* user_data);
CUBOID_API cuboid_status cuboid_options_on_result(cuboid_options* options,
                                                  cuboid_result_callback callback, void* user_data);

/* ---- Engines ---- */

/* Takes a model or an engine file. libcuboid_runtime takes only an engine file with a plan for the
 * GPU at hand. */
CUBOID_API cuboid_status cuboid_engine_open(const char* path, const cuboid_options* options,
                                            cuboid_engine** engine);
/* The same, of such a file's bytes, which are not needed afterwards. */
CUBOID_API cuboid_status cuboid_engine_open_memory(const void* data, size_t size,
                                                   const cuboid_options* options,
                                                   cuboid_engine** engine);
/* Its contexts stay usable. */
CUBOID_API void cuboid_engine_destroy(cuboid_engine* engine);
/* "cpu" or "cuda:N". Like the infos' pointers, it lasts as long as the engine. */
CUBOID_API const char* cuboid_engine_device(const cuboid_engine* engine);
CUBOID_API size_t cuboid_engine_input_count(const cuboid_engine* engine);
CUBOID_API size_t cuboid_engine_output_count(const cuboid_engine* engine);
CUBOID_API cuboid_status cuboid_engine_input(const cuboid_engine* engine, size_t index,
                                             cuboid_tensor_info* info);
CUBOID_API cuboid_status cuboid_engine_output(const cuboid_engine* engine, size_t index,
                                              cuboid_tensor_info* info);
CUBOID_API cuboid_status cuboid_engine_describe(const cuboid_engine* engine, char** report);

/* ---- Contexts ---- */

/* If the engine's inputs have fixed shapes, the context starts bound to them. */
CUBOID_API cuboid_status cuboid_context_create(const cuboid_engine* engine,
                                               cuboid_context** context);
CUBOID_API void cuboid_context_destroy(cuboid_context* context);
/* One shape per input. Allocates the working memory. */
CUBOID_API cuboid_status cuboid_context_bind(cuboid_context* context, const cuboid_shape* shapes,
                                             size_t count);
/* At the bound shapes. The info's pointers last until the next bind. */
CUBOID_API cuboid_status cuboid_context_input(const cuboid_context* context, size_t index,
                                              cuboid_tensor_info* info);
CUBOID_API cuboid_status cuboid_context_output(const cuboid_context* context, size_t index,
                                               cuboid_tensor_info* info);
/* Forgets the past of an engine with states: the next run is like the context's first. It does not
 * wait for the device. */
CUBOID_API cuboid_status cuboid_context_reset(cuboid_context* context);
/* Runs on host memory, and returns when the outputs are written. */
CUBOID_API cuboid_status cuboid_context_run(cuboid_context* context, const void* const* inputs,
                                            size_t input_count, void* const* outputs,
                                            size_t output_count);
/* Starts a run on the memory of the engine's device. `stream` is a CUstream or cudaStream_t, or
 * null for the default one; the CPU ignores it. */
CUBOID_API cuboid_status cuboid_context_enqueue(cuboid_context* context, const void* const* inputs,
                                                size_t input_count, void* const* outputs,
                                                size_t output_count, void* stream);
/* Waits for the runs on `stream`, and fails if one of them did. */
CUBOID_API cuboid_status cuboid_context_finish(cuboid_context* context, void* stream);
/* An output as the last run or finish left it. Where the data decides its size, this is less than
 * cuboid_context_output() asks for, and lies densely at the start of that memory. The info's
 * pointers last until the next run, finish or bind. */
CUBOID_API cuboid_status cuboid_context_result(const cuboid_context* context, size_t index,
                                               cuboid_tensor_info* info);

/* ---- The commands, from files to files. Only in libcuboid. `path` is a model or an engine. ----
 */

/* Succeeds when the file can be read; the report says whether every node is supported. */
CUBOID_API cuboid_status cuboid_check(const char* path, const cuboid_options* options,
                                      char** report);
CUBOID_API cuboid_status cuboid_inspect(const char* path, const cuboid_options* options,
                                        char** report);
CUBOID_API cuboid_status cuboid_build(const char* path, const char* engine_path,
                                      const cuboid_options* options, char** report);
/* Gives the engine file's bytes, which the caller releases with cuboid_free(). */
CUBOID_API cuboid_status cuboid_build_to_memory(const char* path, const cuboid_options* options,
                                                char** data, size_t* size, char** report);
CUBOID_API cuboid_status cuboid_run(const char* path, const char* output_path,
                                    const cuboid_options* options, char** report);
CUBOID_API cuboid_status cuboid_bench(const char* path, const cuboid_options* options,
                                      char** report);
/* Succeeds when the comparison can be made; the report says whether the two agree. */
CUBOID_API cuboid_status cuboid_compare(const char* path, const cuboid_options* options,
                                        char** report);
CUBOID_API cuboid_status cuboid_export(const char* path, const char* output_path,
                                       const cuboid_options* options, char** report);
/* Succeeds when the kernels can be tried on a GPU; the report says whether all passed. */
CUBOID_API cuboid_status cuboid_selftest(const cuboid_options* options, char** report);
/* For a folder of scans it succeeds though some fail; the report lists those. */
CUBOID_API cuboid_status cuboid_segment(const char* path, const char* const* scans,
                                        size_t scan_count, const char* output_path,
                                        const cuboid_options* options, char** report);
CUBOID_API cuboid_status cuboid_classify(const char* path, const char* video,
                                         const cuboid_options* options, char** report);

/* ---- Jobs: segment and classify, with the engine loaded once. Only in libcuboid. ---- */

/* Copies the options, whose callbacks must last as long as the job. The first use loads the engine.
 */
CUBOID_API cuboid_status cuboid_job_create(const char* path, const cuboid_options* options,
                                           cuboid_job** job);
CUBOID_API void cuboid_job_destroy(cuboid_job* job);
CUBOID_API cuboid_status cuboid_job_segment(cuboid_job* job, const char* const* scans,
                                            size_t scan_count, const char* output_path,
                                            char** report);
CUBOID_API cuboid_status cuboid_job_classify(cuboid_job* job, const char* video, char** report);
/* Succeeds though some videos fail; the report lists those. */
CUBOID_API cuboid_status cuboid_job_classify_each(cuboid_job* job, const char* const* videos,
                                                  size_t video_count, char** report);
/* For the frames that are pushed from now on, which are otherwise SDR with square pixels.
 * `pixel_aspect` is a pixel's width over its height. */
CUBOID_API cuboid_status cuboid_job_describe_frames(cuboid_job* job, double pixel_aspect,
                                                    cuboid_transfer transfer);
/* Adds a frame of packed 8-bit RGB to a stream. The result callback gets each clip that it ends. */
CUBOID_API cuboid_status cuboid_job_push_frame(cuboid_job* job, const uint8_t* rgb, int32_t width,
                                               int32_t height, int64_t row_bytes, double seconds);
/* Pads and classifies an unfinished clip. The next frame starts a new stream. */
CUBOID_API cuboid_status cuboid_job_end_stream(cuboid_job* job);

#ifdef __cplusplus
}
#endif

#endif
