/* A graph is a list of steps, such as a whole decoder's. It gives the results of running them in
 * turn, but it is planned once: steps on rows are fused, x is rounded once for all products that
 * read it, and independent steps run side by side. The conventions are those of quantjit.h. */
#ifndef QUANTJIT_GRAPH_H
#define QUANTJIT_GRAPH_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <quantjit/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct qj_graph qj_graph;

/* The context must outlive the graph. So must all arrays that its steps name, which are read and
 * written each time that it runs. Structs are copied, and weights are shared. */
QJ_API qj_status qj_graph_create(qj_context* context, qj_graph** graph);
QJ_API void qj_graph_destroy(qj_graph* graph);

/* A made-up address for `size` bytes that only this graph's steps use. Offset it and pass it to
 * them like any other, but never dereference it. Such values often stay in a core's cache. */
QJ_API qj_status qj_graph_temporary(qj_graph* graph, uint64_t size, void** address);

typedef enum qj_element {
  QJ_ELEMENT_F32 = 0,
  QJ_ELEMENT_F16 = 1,
  QJ_ELEMENT_BF16 = 2,
  QJ_ELEMENT_I32 = 3,
  QJ_ELEMENT_I64 = 4,
  QJ_ELEMENT_BYTE = 5
} qj_element;

/* Shapes are written with the fastest axis first, and a row runs along that. An operand may have a
 * count of 1 on any axis, and is then repeated. One without axes is absent. */
typedef struct qj_tensor {
  const void* data;
  uint64_t axes; /* up to 4 */
  uint64_t counts[4];
  qj_element type;
  uint64_t strides[4]; /* in bytes; each 0 means no padding */
} qj_tensor;

/* All tensors are F32, and have the shape of y, unless it says otherwise. */
typedef enum qj_op {
  QJ_OP_COPY = 1, /* y = x, between equal types, F32 and the other floats, or from I32 to F32 */

  QJ_OP_ADD = 2, /* y = x + z, and so on */
  QJ_OP_SUBTRACT = 3,
  QJ_OP_MULTIPLY = 4,
  QJ_OP_DIVIDE = 5,

  QJ_OP_AFFINE = 6, /* y = a * x + b */
  QJ_OP_CLAMP = 7,  /* from a to b */
  QJ_OP_SILU = 8,   /* y = x * sigmoid(a * x), where 0 means a = 1 */
  QJ_OP_GELU = 9,
  QJ_OP_GELU_TANH = 10,
  QJ_OP_SIGMOID = 11,
  QJ_OP_TANH = 12,
  QJ_OP_EXP = 13,
  QJ_OP_SOFTPLUS = 14,
  QJ_OP_ROOT = 15,
  QJ_OP_SIN = 16,
  QJ_OP_COS = 17,

  QJ_OP_RMS_NORM = 18,   /* y = x / sqrt(mean(x^2) + a), for each row */
  QJ_OP_LAYER_NORM = 19, /* the same of x - mean(x) */
  QJ_OP_L2_NORM = 20,    /* y = x / max(|x|, a) */
  QJ_OP_SOFTMAX = 21,    /* of a * x, where 0 means a = 1 */
  QJ_OP_SUM = 22,        /* y has rows of one value */
  QJ_OP_TOP_K = 23,      /* y, of I32, lists the places of the largest values, in falling order */

  /* z and w are the cosines and sines for so many pairs at the start of a row. The rest is copied.
   */
  QJ_OP_ROPE = 24,        /* a pair is two neighbours */
  QJ_OP_ROPE_HALVES = 25, /* it has one value of each half, as in transformers */

  /* z holds row numbers, in I32 or I64, of the shape [i, j, k]. They are checked as it runs.
   * GATHER from x takes -1 for a row of zeros, as products do for an expert. */
  QJ_OP_GATHER = 26, /* y[., i, j, k] = x[., z[i, j, k], j, k], as by COPY, or from `weights` */
  QJ_OP_SCATTER = 27 /* y[., z[i, j, k], j, k] = x[., i, j, k], as by COPY, or into BYTE rows */
} qj_op;

/* Operands are read before y is written, so they may overlap it, except for SCATTER. Its row
 * numbers must differ from each other. */
typedef struct qj_step {
  uint64_t struct_size;
  qj_op op;
  qj_tensor y;
  qj_tensor x;
  qj_tensor z;
  qj_tensor w;
  float a;
  float b;
  const qj_weights* weights; /* for GATHER, in place of x; axes 2 and 3 count its experts */
  /* For SCATTER into BYTE rows, one of these: a format, as for qj_cache_store, or the host's own.
   */
  const qj_format* format;
  void (*encode)(const float* values, void* row, int64_t count);
} qj_step;

QJ_API qj_status qj_graph_add(qj_graph* graph, const qj_step* step);
/* Here y may overlap x and `experts`. */
QJ_API qj_status qj_graph_add_matmul(qj_graph* graph, const qj_matmul* call);
QJ_API qj_status qj_graph_add_attention(qj_graph* graph, const qj_attention* call);

typedef struct qj_graph_info {
  uint64_t struct_size;
  uint64_t stages;
  uint64_t workspace_size;
} qj_graph_info;

/* Plans it, after which it takes no more steps and may be shared between threads. `info` may be
 * NULL. */
QJ_API qj_status qj_graph_finish(qj_graph* graph, qj_graph_info* info);

/* Runs a finished graph on the context's threads. */
QJ_API qj_status qj_graph_run(const qj_graph* graph);

/* The same on the host's threads, with the same bits. For each stage in turn, call this once with
 * every `ith` below `nth`, and wait for all of those. `nth` stays the same. After a failure, leave
 * out the later stages.
 */
QJ_API qj_status qj_graph_compute(const qj_graph* graph, void* workspace, uint64_t size,
                                  uint64_t stage, uint64_t ith, uint64_t nth);

/* What most of a stage's work is, such as "attention"; NULL if there is no such stage. */
QJ_API const char* qj_graph_stage_name(const qj_graph* graph, uint64_t stage);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
