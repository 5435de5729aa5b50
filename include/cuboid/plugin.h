/* What a shared library implements to give cuboid an operator. docs/plugins.md is its manual.
 *
 * A plugin links to nothing of cuboid's. Its functions must not throw. Each returns null, or a
 * message that says what is wrong and that outlives the call. */
#ifndef CUBOID_PLUGIN_H
#define CUBOID_PLUGIN_H

#include "cuboid.h"

/* Later releases load plugins of every earlier interface. */
#define CUBOID_PLUGIN_INTERFACE 1

#ifdef __cplusplus
extern "C" {
#endif

/* A setting of a node: one item or a list. Numbers are in `reals`, and also in `integers` when all
 * are whole. An array that does not apply is null. */
typedef struct cuboid_attribute {
  const char* name;
  size_t count;
  const int64_t* integers;
  const double* reals;
  const char* const* texts;
} cuboid_attribute;

/* ---- Describing a node, once, when a model is read ---- */

/* An integer that may depend on the shapes of the model's inputs. It is valid for one node. */
typedef struct cuboid_dim {
  int32_t handle;
} cuboid_dim;

/* NOLINTNEXTLINE(performance-enum-size): C gives an enum no smaller type */
typedef enum cuboid_dim_op {
  CUBOID_DIM_ADD = 0,
  CUBOID_DIM_SUBTRACT = 1,
  CUBOID_DIM_MULTIPLY = 2,
  CUBOID_DIM_FLOOR_DIVIDE = 3,
  CUBOID_DIM_CEIL_DIVIDE = 4,
  CUBOID_DIM_MIN = 5,
  CUBOID_DIM_MAX = 6
} cuboid_dim_op;

/* Its type is never a 16-bit float: a plugin takes and gives float32 in their place. */
typedef struct cuboid_node_tensor {
  cuboid_type type;
  size_t rank;
  const cuboid_dim* shape;
} cuboid_node_tensor;

/* Every thread of a one-dimensional grid calls the __device__ function `function` of `source`, with
 * a pointer to each input, a pointer to each output, and each scalar as a long long. */
typedef struct cuboid_launch {
  const char* source; /* CUDA C++14, with no #include */
  const char* function;
  cuboid_dim blocks;
  int threads;      /* of a block */
  int shared_bytes; /* dynamic, up to 48 KiB */
  size_t scalar_count;
  const cuboid_dim* scalars;
} cuboid_launch;

/* Its functions copy what they are given. A wrong use of one fails the node. */
typedef struct cuboid_node cuboid_node;
struct cuboid_node {
  size_t input_count;
  const cuboid_node_tensor* inputs;

  /* Null when absent. A node is refused if it has an attribute that was not asked for. */
  const cuboid_attribute* (*attribute)(cuboid_node* node, const char* name);

  cuboid_dim (*constant)(cuboid_node* node, int64_t value);
  cuboid_dim (*combine)(cuboid_node* node, cuboid_dim left, cuboid_dim_op op, cuboid_dim right);
  /* Returns 0 if `dim` depends on the shapes, and else sets `value`. */
  int (*is_constant)(cuboid_node* node, cuboid_dim dim, int64_t* value);
  /* Checked now, or else whenever shapes are bound. `what` names the two sides in a message. */
  void (*require_equal)(cuboid_node* node, cuboid_dim left, cuboid_dim right, const char* what);

  void (*add_output)(cuboid_node* node, const cuboid_node_tensor* output);
  /* Working memory. To the code it is one more output, after the real ones. */
  void (*add_scratch)(cuboid_node* node, const cuboid_node_tensor* scratch);
  /* Launches run in order. An operator that adds none runs only on the CPU. */
  void (*add_launch)(cuboid_node* node, const cuboid_launch* launch);
};

/* ---- Running it on the CPU ---- */

/* Dense and row-major. An input must not be written. */
typedef struct cuboid_call_tensor {
  cuboid_type type;
  cuboid_shape shape;
  void* data;
} cuboid_call_tensor;

typedef struct cuboid_call {
  size_t input_count;
  const cuboid_call_tensor* inputs;
  size_t output_count;
  const cuboid_call_tensor* outputs;
  size_t attribute_count;
  const cuboid_attribute* attributes; /* those that `describe` found, in the order that it asked */
  int threads;                        /* the most that it should use */
} cuboid_call;

/* ---- The library ---- */

typedef struct cuboid_operator {
  const char* name; /* ONNX's "domain::Op", or the class of a Keras layer */
  int64_t version;  /* raise it when engines built before no longer suit `run` */
  const char* (*describe)(cuboid_node* node);
  /* Threads may call it at once. Null for an operator that runs only on a GPU. */
  const char* (*run)(const cuboid_call* call);
} cuboid_operator;

typedef struct cuboid_plugin {
  int interface_version; /* CUBOID_PLUGIN_INTERFACE */
  size_t operator_count;
  const cuboid_operator* operators;
} cuboid_plugin;

/* The one function that a plugin defines. */
__attribute__((visibility("default"))) const cuboid_plugin* cuboid_get_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
