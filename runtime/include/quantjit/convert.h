/* Quantizing whole models. A recipe says what is wanted, and a plan what each tensor will get. The
 * conventions are those of quantjit.h. */
#ifndef QUANTJIT_CONVERT_H
#define QUANTJIT_CONVERT_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <quantjit/quantjit.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct qj_plan qj_plan;

/* How many more bytes the sensitive matrices get. */
typedef enum qj_mix {
  QJ_MIX_USUAL = 0, /* medium for q2_k to q5_k, pure for plain floats, otherwise small */
  QJ_MIX_PURE = 1,  /* none */
  QJ_MIX_SMALL = 2,
  QJ_MIX_MEDIUM = 3,
  QJ_MIX_LARGE = 4,
  QJ_MIX_EXPERTS = 5 /* the format is for experts, and all else gets q8_0 */
} qj_mix;

typedef struct qj_format_rule {
  const char* pattern; /* a regular expression (ECMAScript) that is sought in a matrix's name */
  const qj_format* format;
} qj_format_rule;

/* Where a format is NULL, the matrix keeps the one that it has. */
typedef struct qj_recipe {
  uint64_t struct_size;
  const qj_format* format;
  qj_mix mix;
  const qj_format_rule* rules; /* the first that matches holds, and each must match something */
  uint64_t rule_count;
  uint64_t has_fallback; /* unless 0, `fallback` is for rows that do not fit their format */
  const qj_format* fallback;
} qj_recipe;

/* The format and mix of a name such as "q4_k_m", "iq4_xs" or "mxfp4_moe". "keep" gives NULL. */
QJ_API qj_status qj_recipe_find(const char* name, qj_mix* mix, qj_format** format);

typedef enum qj_use {
  QJ_USE_LAYER = 0,
  QJ_USE_LOOKUP = 1, /* embeddings */
  QJ_USE_OUTPUT = 2  /* it gives the logits, and may be the embeddings too */
} qj_use;

typedef struct qj_model_matrix {
  const char* name; /* as in a GGUF file or in transformers, which tells its part in a layer */
  qj_use use;
  uint64_t out;
  uint64_t in;
  uint64_t experts; /* 0 means 1 */
} qj_model_matrix;

/* For matrices that the caller will quantize itself. The plan has a tensor for each. */
QJ_API qj_status qj_plan_matrices(const qj_recipe* recipe, const qj_model_matrix* matrices,
                                  uint64_t count, qj_plan** plan);
/* `importance` is NULL, or the path of a file from llama-imatrix. */
QJ_API qj_status qj_plan_gguf(const qj_recipe* recipe, const qj_gguf* model, const char* importance,
                              qj_plan** plan);
QJ_API void qj_plan_destroy(qj_plan* plan);

typedef struct qj_plan_info {
  uint64_t struct_size;
  uint64_t tensor_count;
  uint64_t size; /* of the file, or of all matrices that are not kept */
  /* Lines, which live as long as the plan: why tensors get another format than the recipe's, and
   * what its user may not expect. */
  const char* choices;
  const char* warnings;
  uint64_t carries_formats; /* unless 0, other engines need quantjit to read the file */
} qj_plan_info;

typedef struct qj_planned_tensor {
  uint64_t struct_size;
  const char* name;        /* pointers live as long as the plan */
  const qj_format* format; /* NULL for a matrix that is kept, or bytes that are copied unread */
  const char* reason;      /* empty if that is what the recipe names */
  uint64_t weights;
  uint64_t size;
  uint64_t has_factor; /* unless 0, its values are to be divided by qj_format_factor first */
} qj_planned_tensor;

QJ_API qj_status qj_plan_get_info(const qj_plan* plan, qj_plan_info* info);
QJ_API qj_status qj_plan_get_tensor(const qj_plan* plan, uint64_t index, qj_planned_tensor* tensor);

/* The power of two that brings a tensor with this largest magnitude near the format's limit. */
QJ_API qj_status qj_format_factor(const qj_format* format, float largest, float* factor);

/* Quantizes a GGUF model on the context's threads, and hands the new file to `write` from its start
 * to its end, on the calling thread. If that returns anything but 0, the work fails. */
QJ_API qj_status qj_plan_write(const qj_plan* plan, qj_context* context,
                               int (*write)(void* data, const void* bytes, uint64_t size),
                               void* data);

/* The same into the file `path`, which is replaced only once all is on the disk. `stop` may be
 * NULL. It is asked between pieces, and if it returns anything but 0, the work fails. */
QJ_API qj_status qj_plan_save(const qj_plan* plan, qj_context* context, const char* path,
                              int (*stop)(void* data), void* data);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
