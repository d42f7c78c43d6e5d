/* Looking inside a format: where its fields lie, and what its kernels are made of.
 *
 * The conventions are those of quantjit.h, and the terms those of docs/descriptors.md. */
#ifndef QUANTJIT_AUTHORING_H
#define QUANTJIT_AUTHORING_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <quantjit/quantjit.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct qj_lowering qj_lowering;

/* ---- Fields, numbered from 0 ---- */

typedef enum qj_scope {
  QJ_SCOPE_BLOCK = 0,
  QJ_SCOPE_GROUP = 1, /* in every block, but read from the first block of a transform group */
  QJ_SCOPE_ROW = 2    /* in the row header */
} qj_scope;

typedef struct qj_field_info {
  uint64_t struct_size;
  const char* name; /* lives as long as the format's handle */
  qj_scope scope;
  uint64_t width; /* bits in a code; at most 32 */
  uint64_t entries;
} qj_field_info;

typedef struct qj_field_place {
  uint64_t struct_size;
  uint64_t block; /* of the row; 0 for a field of the row header */
  uint64_t entry;
  uint64_t column;
  /* For each bit of the code, lowest first: 8 * byte + bit within the block or the row header. */
  uint32_t bits[32];
} qj_field_place;

QJ_API uint64_t qj_format_field_count(const qj_format* format);
QJ_API qj_status qj_field_get_info(const qj_format* format, uint64_t field, qj_field_info* info);
/* What element `i` of a row reads of the field, before any transform. */
QJ_API qj_status qj_field_locate(const qj_format* format, uint64_t field, uint64_t i,
                                 qj_field_place* place);
/* The number that `code` stands for in a column of the field. */
QJ_API qj_status qj_field_decode(const qj_format* format, uint64_t field, uint32_t code,
                                 uint64_t column, float* value);

/* `bytes` is exactly one block, or the row header for a field of that scope, and `codes` has one
 * code for each entry. Each function is the inverse of the other. Packing changes no bit outside
 * the field, and none at all if a code is too wide or entries that share bits disagree. */
QJ_API qj_status qj_field_unpack(const qj_format* format, uint64_t field, const void* bytes,
                                 uint64_t size, uint32_t* codes, uint64_t count);
QJ_API qj_status qj_field_pack(const qj_format* format, uint64_t field, const uint32_t* codes,
                               uint64_t count, void* bytes, uint64_t size);

/* Turns decoded values, a multiple of `in_multiple` of them, back into what the descriptor's
 * `value` gave. Without a transform they stay as they are. */
QJ_API qj_status qj_format_undo_transform(const qj_format* format, float* values, uint64_t length);

/* ---- Lowerings: kernels that are emitted to be read, and never run ---- */

typedef struct qj_lowering_options {
  uint64_t struct_size;
  qj_order order;
  /* Any but the interpreter, whether or not this CPU has it. The code for avx512-vnni uses VBMI,
   * GFNI and BF16 only if this CPU has those. That for amx uses the tiles wherever they can serve.
   */
  qj_isa isa;
  qj_activations activations;
  uint64_t m; /* rows of x; 0 means 1 */
} qj_lowering_options;

/* Strings and code live as long as the lowering; their wording and contents may change. */
typedef struct qj_lowering_info {
  uint64_t struct_size;
  qj_isa isa;
  qj_activations activations; /* the mode that really runs */
  const char* arithmetic;     /* how products are formed and summed, in lines of text */
  uint64_t functions;
} qj_lowering_info;

typedef struct qj_function_info {
  uint64_t struct_size;
  const char* name;
  const char* plan; /* its operations before registers are allocated, one a line */
  const void* code; /* constants, then x86-64 instructions from `entry` on */
  uint64_t size;
  uint64_t entry;
  uint64_t rows;                  /* of x, multiplied at once; 0 if it only decodes */
  double instructions_per_weight; /* in its main loop, for all those rows */
} qj_function_info;

/* Lowers with the default tuning. */
QJ_API qj_status qj_lowering_create(const qj_format* format, const qj_lowering_options* options,
                                    qj_lowering** lowering);
QJ_API void qj_lowering_destroy(qj_lowering* lowering);
QJ_API qj_status qj_lowering_get_info(const qj_lowering* lowering, qj_lowering_info* info);
QJ_API qj_status qj_lowering_get_function_info(const qj_lowering* lowering, uint64_t function,
                                               qj_function_info* info);
/* The general, slower means that decode a field, as text; empty if it needs none. */
QJ_API qj_status qj_lowering_general_steps(const qj_lowering* lowering, uint64_t field,
                                           char** steps);

/* ---- The cross-check, on demand ---- */

typedef struct qj_cross_check_options {
  uint64_t struct_size;
  const qj_weights* weights; /* one matrix; or NULL, for a sample of `format`, `out` and `in` */
  const qj_format* format;
  uint64_t out;
  uint64_t in;
  qj_activations activations;
  uint64_t m; /* rows of x; 0 means 1 */
} qj_cross_check_options;

/* Has the context multiply a sample of x by a copy of the weights in each block order, and judges
 * the results as at a kernel's first use; see docs/cross-check.md. A wrong product gives
 * QJ_ERROR_INTERNAL. Otherwise `error` becomes the worst error of an output, relative to the sum of
 * the magnitudes of its terms. */
QJ_API qj_status qj_cross_check(qj_context* context, const qj_cross_check_options* options,
                                double* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
