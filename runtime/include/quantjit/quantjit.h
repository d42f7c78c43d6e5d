/* quantjit: y = x * W^T for packed weights W of shape [out, in], by kernels emitted at run time.
 *
 * Conventions
 * - A function that can fail returns a qj_status; qj_last_error() then says why. Pointer
 *   arguments must not be NULL unless a comment allows it. The *_destroy functions accept NULL.
 * - `size` counts bytes; `length` and the strides of x and y count elements.
 * - A struct that may grow starts with `struct_size`. Zero the struct and set that to
 *   its sizeof, as QJ_INIT does: later releases append members, and zero keeps the
 *   earlier behaviour.
 * - On Windows, paths are UTF-8, whatever the code page.
 * - Handles may be used from several threads at once and, but for graphs, destroyed in
 *   any order. */
#ifndef QUANTJIT_QUANTJIT_H
#define QUANTJIT_QUANTJIT_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <stdint.h>

/* Of these headers. qj_version() gives that of the library. */
#define QJ_VERSION_MAJOR 0
#define QJ_VERSION_MINOR 1
#define QJ_VERSION_PATCH 0

#ifdef _WIN32
#define QJ_API /* quantjit.def lists the exports */
#else
#define QJ_API __attribute__((visibility("default")))
#endif

/* qj_matmul call = QJ_INIT(qj_matmul); */
#ifdef __cplusplus
#define QJ_INIT(type)                  \
  [] {                                 \
    type zeroed{};                     \
    zeroed.struct_size = sizeof(type); \
    return zeroed;                     \
  }()
extern "C" {
#else
#define QJ_INIT(type) \
  { .struct_size = sizeof(type) }
#endif

typedef struct qj_format qj_format;
typedef struct qj_weights qj_weights;
typedef struct qj_context qj_context;
typedef struct qj_profile qj_profile; /* see tuning.h */

/* ---- Errors and strings ---- */

typedef enum qj_status {
  QJ_OK = 0,
  QJ_ERROR_ARGUMENT = 1,    /* a bad pointer, shape, length or option */
  QJ_ERROR_DESCRIPTOR = 2,  /* an invalid format descriptor */
  QJ_ERROR_FILE = 3,        /* an unreadable or damaged file */
  QJ_ERROR_NOT_FOUND = 4,   /* no format or tensor of that name */
  QJ_ERROR_UNSUPPORTED = 5, /* an ISA that the CPU lacks, an unknown tensor type, ... */
  QJ_ERROR_MEMORY = 6,
  QJ_ERROR_INTERNAL = 7
} qj_status;

/* The message of this OS thread's latest failure, valid until its next one. */
QJ_API const char* qj_last_error(void);
QJ_API const char* qj_version(void);
/* Frees a string that was returned through a `char**`. */
QJ_API void qj_string_destroy(char* text);

/* ---- Formats ---- */

/* Where block b of output row o lies. Zero is invalid: no order is ever assumed. */
typedef enum qj_order {
  QJ_ORDER_ROW_MAJOR = 1,   /* o * blocks_per_row + b, as in GGUF */
  QJ_ORDER_INPUT_MAJOR = 2, /* b * out + o */
  QJ_ORDER_PANEL = 3        /* 16 rows interleaved; the fastest */
} qj_order;

typedef struct qj_format_info {
  uint64_t struct_size;
  const char* name;       /* strings live as long as the handle */
  const char* descriptor; /* the TOML text */
  int64_t gguf_type;      /* -1 if it has none */
  uint64_t block_weights;
  uint64_t block_bytes;
  uint64_t row_header_bytes;
  uint64_t in_multiple; /* `in` must be a multiple of this */
  uint64_t rotation;    /* weights in a transform group; 0 without a transform */
  uint64_t i8_group;    /* activations that share a scale; 0 if the exact kernel serves i8 */
  /* A hash of the fields, value and transform, without their names, that is the same in every
   * release. Equal ones mean equal formats, so store it beside packed bytes. */
  uint64_t fingerprint;
} qj_format_info;

/* The names that qj_format_find knows, one a line. */
QJ_API qj_status qj_format_names(char** names);
/* A built-in format or one on QUANTJIT_FORMAT_PATH, by its name in any case. */
QJ_API qj_status qj_format_find(const char* name, qj_format** format);
/* The built-in format that has this type id in GGUF files. */
QJ_API qj_status qj_format_find_gguf_type(int64_t gguf_type, qj_format** format);
/* These two register no name: the handle is how the format is used. */
QJ_API qj_status qj_format_load(const char* path, qj_format** format);
QJ_API qj_status qj_format_parse(const char* descriptor, uint64_t size, qj_format** format);
QJ_API void qj_format_destroy(qj_format* format);
QJ_API qj_status qj_format_get_info(const qj_format* format, qj_format_info* info);
/* The id by which other engines know the format: its `gguf_type`, if the built-in format with that
 * id has its fingerprint. Otherwise -1, and a GGUF file must carry its descriptor. */
QJ_API int64_t qj_format_public_gguf_type(const qj_format* format);

/* ---- Weights ---- */

typedef struct qj_layout {
  uint64_t struct_size;
  qj_order order;
  uint64_t out;
  uint64_t in;
  uint64_t experts; /* matrices stored back to back; 0 means 1 */
  /* Bytes from a row to the next (row-major), or from a block to the next of the same row
   * (input-major). 0 means no padding, and is the only choice for panels. */
  uint64_t stride;
} qj_layout;

typedef struct qj_weights_info {
  uint64_t struct_size;
  const qj_format* format; /* lives as long as the weights; do not destroy */
  qj_order order;
  uint64_t out;
  uint64_t in;
  uint64_t experts;
  /* The stored bytes. A range of rows has those of its whole matrix, of `stored_out` rows. */
  const void* data;
  uint64_t size;
  uint64_t stride; /* as in qj_layout */
  uint64_t first_row;
  uint64_t stored_out;
  /* NULL, or `in` numbers, which belong to the bytes: see qj_weights_with_input_order. */
  const uint32_t* input_order;
} qj_weights_info;

QJ_API qj_status qj_packed_size(const qj_format* format, const qj_layout* layout, uint64_t* size);
/* Views `data`, which may be read-only and at any alignment, and must outlive all its views. To
 * catch a wrong format or shape, `size` must be qj_packed_size, or that and the last padding. */
QJ_API qj_status qj_weights_view(const qj_format* format, const qj_layout* layout, const void* data,
                                 uint64_t size, qj_weights** weights);
/* Seeded random weights with finite values, for tests and benchmarks. */
QJ_API qj_status qj_weights_random(const qj_format* format, const qj_layout* layout, uint64_t seed,
                                   qj_weights** weights);
QJ_API qj_status qj_weights_rows(const qj_weights* weights, uint64_t first, uint64_t count,
                                 qj_weights** view);
/* A view whose stored column j is column inputs[j] of W, as when a quantizer grouped the inputs by
 * their importance. It copies the list, which has each input once, or for the natural order none.
 */
QJ_API qj_status qj_weights_with_input_order(const qj_weights* weights, const uint32_t* inputs,
                                             uint64_t length, qj_weights** view);
QJ_API qj_status qj_weights_expert(const qj_weights* weights, uint64_t expert, qj_weights** view);
QJ_API void qj_weights_destroy(qj_weights* weights);
QJ_API qj_status qj_weights_get_info(const qj_weights* weights, qj_weights_info* info);
QJ_API qj_status qj_weights_get(const qj_weights* weights, uint64_t o, uint64_t i, float* value);
/* Writes experts * out * in values, row by row. */
QJ_API qj_status qj_weights_dequantize(const qj_weights* weights, float* values, uint64_t length);
/* Writes `in` values for each of `count` rows of one matrix, as for the embeddings of tokens. */
QJ_API qj_status qj_weights_look_up(const qj_weights* weights, const int32_t* rows, uint64_t count,
                                    float* values, uint64_t length);

/* ---- Contexts: a kernel table, a thread pool and scratch memory ---- */

typedef enum qj_isa {
  QJ_ISA_BEST = 0,
  QJ_ISA_SCALAR = 1, /* the interpreter */
  QJ_ISA_AVX2 = 2,
  QJ_ISA_AVX_VNNI = 3,
  QJ_ISA_AVX512 = 4,
  QJ_ISA_AVX512_VNNI = 5,
  QJ_ISA_AMX = 6 /* the kernels of AVX512_VNNI, and tiles for the batches in which they win */
} qj_isa;

typedef struct qj_context_options {
  uint64_t struct_size;
  qj_isa isa;       /* a cap, as is QUANTJIT_ISA; one that the CPU lacks is an error */
  uint64_t threads; /* 0 means the CPUs that affinity and cgroup quota allow */
  /* Hears of each new kernel, each fallback and each problem of the profile, from any thread. If
   * NULL, those lines go to stderr under QUANTJIT_VERBOSE=1. */
  void (*log)(void* log_data, const char* line);
  void* log_data;
  /* The context keeps a copy. NULL means the file that QUANTJIT_PROFILE names, if any. */
  const qj_profile* profile;
  /* The NUMA nodes among which the rows of each matrix are spread. 0 means those of the context's
   * CPUs, and 1 ignores NUMA. A host with threads of its own gives their number of nodes. */
  uint64_t nodes;
  /* NULL, or a host's pool, which then takes the place of the context's threads. It runs task(data)
   * on up to `threads` threads, one of them the caller, and waits for them. `flags` is 0, so that
   * OpenMP's GOMP_parallel will do. */
  void (*run_team)(void (*task)(void* data), void* data, unsigned threads, unsigned flags);
  /* The same, for a pool that needs a pointer of its own. Set only one of the two. */
  void (*run_team_with)(void* team, void (*task)(void* data), void* data, unsigned threads);
  void* team;
} qj_context_options;

typedef struct qj_context_info {
  uint64_t struct_size;
  const char* cpu; /* strings live as long as the context */
  qj_isa isa;
  const char* isa_reason;
  uint64_t threads;
  uint64_t l1_bytes;
  uint64_t l2_bytes;
  uint64_t kernels;     /* emitted, cross-checked and in the table */
  const char* fallback; /* NULL, or why a lower ISA or the interpreter last had to serve */
  /* Knob values that the profile holds for this CPU and ISA. */
  uint64_t tuned_values;
  /* NULL, or what was set aside of the profile and why, one reason a line. */
  const char* profile_problems;
  const char* threads_reason; /* why it has no more threads */
  uint64_t nodes;
} qj_context_info;

/* `options` may be NULL. */
QJ_API qj_status qj_context_create(const qj_context_options* options, qj_context** context);
QJ_API void qj_context_destroy(qj_context* context);
QJ_API qj_status qj_context_get_info(const qj_context* context, qj_context_info* info);

/* A lossless copy in `order`, without padding between rows. With a NULL `buffer` the library
 * allocates; otherwise it holds qj_packed_size bytes and does not overlap the source. Each thread
 * of the context is the first to touch the rows that it will multiply. A NULL `context` means the
 * caller's thread, and gives the same bytes. */
QJ_API qj_status qj_context_prepack(qj_context* context, const qj_weights* weights, qj_order order,
                                    void* buffer, uint64_t size, qj_weights** packed);

typedef struct qj_quantize_options {
  uint64_t struct_size;
  /* NULL, or how much each input matters, such as the mean of its squares: `in` finite values, none
   * negative, for all experts or for each. */
  const float* importance;
  uint64_t importance_length;
  /* Unless 0, the errors of large values count more. That suits a model's matrices if their
   * importance is unknown. */
  uint64_t favour_large;
} qj_quantize_options;

/* Quantizes experts * out * in finite values, given row by row. `context` and `buffer` are as for
 * prepacking, and `options` may be NULL. A format whose codes are vectors is unsupported. */
QJ_API qj_status qj_context_quantize_with(qj_context* context, const qj_format* format,
                                          const qj_layout* layout, const float* values,
                                          uint64_t length, const qj_quantize_options* options,
                                          void* buffer, uint64_t size, qj_weights** weights);

/* "scalar", "avx2", "avx-vnni", "avx512", "avx512-vnni" or "amx"; NULL for any other value. */
QJ_API const char* qj_isa_name(qj_isa isa);
QJ_API int qj_isa_available(qj_isa isa);

/* ---- Multiplying ---- */

typedef enum qj_activations {
  QJ_ACTIVATIONS_F32 = 0,    /* exact: f32 rounding only */
  QJ_ACTIVATIONS_I8 = 1,     /* x is rounded to 8 bits, group by group */
  QJ_ACTIVATIONS_I16 = 2,    /* x is rounded 254 times as finely */
  QJ_ACTIVATIONS_BF16 = 3,   /* x and W may be rounded to bf16; fast where W holds floats */
  QJ_ACTIVATIONS_W12A12 = 4, /* x and W are rotated and rounded to 12 bits; for large batches */
  QJ_ACTIVATIONS_W8A8 = 5,   /* that, to 8 bits */
  QJ_ACTIVATIONS_W7A7 = 6,   /* that, to 7 bits; faster still on Zen */
  QJ_ACTIVATIONS_AUTO = 7    /* the fastest of these that is about as accurate as ggml */
} qj_activations;

/* The end of its name in lower case, such as "i8"; NULL for any other value. */
QJ_API const char* qj_activations_name(qj_activations activations);

typedef enum qj_float_type { QJ_FLOAT_F32 = 0, QJ_FLOAT_F16 = 1, QJ_FLOAT_BF16 = 2 } qj_float_type;

typedef enum qj_gating {
  QJ_GATING_NONE = 0,
  QJ_GATING_SILU = 1,
  QJ_GATING_GELU = 2,     /* by the error function */
  QJ_GATING_GELU_TANH = 3 /* its approximation, as in Gemma and ggml */
} qj_gating;

/* y[m, out] = x[m, in] * W^T, or with all options:
 *
 *   y += gating(x * gate^T + gate_bias) * (x * W^T + bias)
 *
 * y must share no byte with anything else that the call reads. */
typedef struct qj_matmul {
  uint64_t struct_size;
  const qj_weights* weights;
  qj_activations activations;
  uint64_t m;
  const float* x;
  uint64_t x_length;
  uint64_t x_stride; /* 0 means `in` */
  float* y;
  uint64_t y_length;
  uint64_t y_stride; /* 0 means `out` */

  /* With a type of 16 bits, x16 or y16 takes the place of x or y, which stays NULL. The arithmetic
   * is the same, and y is rounded once, at the end. */
  qj_float_type x_type;
  qj_float_type y_type;
  const uint16_t* x16;
  uint16_t* y16;

  const float* bias; /* NULL, or `out` floats for each expert */
  uint64_t bias_length;
  uint64_t accumulate; /* unless 0, the result is added to y */

  const qj_weights* gate; /* NULL, or of the same shape, in any format and order */
  qj_gating gating;       /* without a gate, it is applied to x * W^T + bias */
  const float* gate_bias;
  uint64_t gate_bias_length;

  /* A mixture of experts, unless `chosen` is 0. y then has m * chosen rows: row i * chosen + j is
   * row i of x times expert experts[i * chosen + j], or zero where that is -1. */
  uint64_t chosen;
  const int32_t* experts;
  uint64_t experts_length;

  /* Unless `summed` is 0, each so many of those rows, times their factors, are summed into one row
   * of y, which must be F32. That is a token's weighted sum over its experts. */
  uint64_t summed;
  const float* factors; /* one for each of `experts` */
  uint64_t factors_length;

  /* With a gate: gating(min(g, limit)) * (clamp(u, -limit, limit) + shift), as in gpt-oss. */
  float limit; /* 0 means none */
  float shift;
  float slope; /* SiLU becomes g * sigmoid(slope * g); 0 means 1 */
} qj_matmul;

/* Multiplies on the context's threads. */
QJ_API qj_status qj_matmul_wt(qj_context* context, const qj_matmul* call);

/* The same for one row of `in` floats and the unpadded weights at the start of `data`. It needs no
 * struct and keeps no pointer, which suits a foreign-function interface. */
QJ_API qj_status qj_matvec(qj_context* context, const qj_format* format, qj_order order,
                           const void* data, uint64_t size, uint64_t out, uint64_t in,
                           qj_activations activations, const float* x, float* y);

/* The same for `m` adjacent rows. */
QJ_API qj_status qj_matmul_flat(qj_context* context, const qj_format* format, qj_order order,
                                const void* data, uint64_t size, uint64_t out, uint64_t in,
                                qj_activations activations, uint64_t m, const float* x,
                                uint64_t x_length, float* y, uint64_t y_length);

/* qj_matmul_wt on the host's threads, with the same bits: run qj_matmul_prepare, which ignores y,
 * for every `ith` below `nth`. Wait for all, since a missing share goes unnoticed. Then run
 * qj_matmul_compute, which ignores x and `experts`, for every `ith`. Shares may run in any order on
 * any thread, and the two steps need not use the same `nth`. With several `nodes`, the k-th equal
 * run of compute shares reads the k-th equal run of each matrix's rows.
 *
 * The workspace holds the prepared x, at any alignment, and may move by a multiple of 8 bytes. It
 * serves all calls with the same formats, `in`, `m`, activation mode and choice of experts, and in
 * QJ_ACTIVATIONS_AUTO the same `out`; others may be refused. */
QJ_API qj_status qj_matmul_workspace_size(qj_context* context, const qj_matmul* call,
                                          uint64_t* size);
/* The `nth` for qj_matmul_compute that suits so many threads, which then take shares in turn. */
QJ_API qj_status qj_matmul_share_count(qj_context* context, const qj_matmul* call, uint64_t threads,
                                       uint64_t* nth);
QJ_API qj_status qj_matmul_prepare(qj_context* context, const qj_matmul* call, void* workspace,
                                   uint64_t size, uint64_t ith, uint64_t nth);
QJ_API qj_status qj_matmul_compute(qj_context* context, const qj_matmul* call,
                                   const void* workspace, uint64_t size, uint64_t ith,
                                   uint64_t nth);

typedef struct qj_kernel_info {
  uint64_t struct_size;
  qj_isa isa;                 /* QJ_ISA_SCALAR if the interpreter serves */
  qj_activations activations; /* the mode that really runs */
  const char* name;           /* strings live as long as the context; their wording may change */
  const char* reason;
  uint64_t amx; /* 1 if it multiplies on AMX's tiles, else 0 */
} qj_kernel_info;

/* Which kernel serves `call`, and why. Emits and cross-checks all that the call needs, so it also
 * warms up. It ignores the arrays. */
QJ_API qj_status qj_matmul_get_kernel(qj_context* context, const qj_matmul* call,
                                      qj_kernel_info* info);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#include <quantjit/parts/files.h>

#endif
