/* Attention over a packed cache: y = softmax(scale * q * K^T + mask) * V. The conventions are those
 * of quantjit.h. */
#ifndef QUANTJIT_ATTENTION_H
#define QUANTJIT_ATTENTION_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <quantjit/quantjit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* K or V: a row-major row of `width` weights for each sequence, position and head. */
typedef struct qj_cache {
  uint64_t struct_size;
  const qj_format* format;
  const void* data;   /* at any alignment */
  uint64_t size;      /* at least up to the end of the last row */
  uint64_t sequences; /* that of the call; or 0 or 1, if all its sequences share these rows */
  uint64_t positions; /* that are filled: attention sees no later one */
  uint64_t heads;
  uint64_t width;
  /* In bytes. Each 0 means that of [sequences, capacity, heads] rows without padding. */
  uint64_t sequence_stride;
  uint64_t position_stride;
  uint64_t head_stride;
  uint64_t capacity; /* the positions that there is room for; 0 means `positions` */
} qj_cache;

/* Quantizes [any number of positions, heads, width] finite values into one sequence of a cache
 * whose bytes are writable, from `position` on and within its capacity. It is quicker than
 * qj_context_quantize_with, and less exact. */
QJ_API qj_status qj_cache_store(const qj_cache* cache, uint64_t sequence, uint64_t position,
                                const float* values, uint64_t length);

/* Each array has the shape in its comment. The tokens of a sequence are its last positions.
 * y must share no byte with anything else that the call reads. */
typedef struct qj_attention {
  uint64_t struct_size;
  const qj_cache* keys;
  const qj_cache* values;     /* with the same positions and heads, in any format and width */
  qj_activations activations; /* _I8 rounds q; _W8A8, _W7A7 and _AUTO may round K and V too */
  uint64_t sequences;         /* 0 means 1 */
  uint64_t tokens;
  uint64_t heads; /* a multiple of the cache's; consecutive ones share a head of that */

  const float* q; /* [sequences, tokens, heads, width of K] */
  uint64_t q_length;
  uint64_t q_sequence_stride; /* each 0 means no padding */
  uint64_t q_token_stride;
  uint64_t q_head_stride;
  float* y; /* [sequences, tokens, heads, width of V] */
  uint64_t y_length;

  float scale;     /* 0 means 1 / sqrt(width of K) */
  float softcap;   /* unless 0, a scaled score s becomes softcap * tanh(s / softcap) */
  uint64_t causal; /* unless 0, a token sees no later position */
  uint64_t window; /* unless 0, it sees only its own and window - 1 earlier ones */

  /* The rest may be NULL. */
  const int32_t* lengths; /* [sequences]: how many of the positions each has */
  uint64_t lengths_length;
  /* [sequences, any number of positions]: the cache's position that stands at each, or a negative
   * number for none. The other options then count positions in this list. */
  const int32_t* rows;
  uint64_t rows_length;

  /* [sequences, heads, tokens, positions], added to the scores; -infinity hides a position. */
  const void* mask;
  uint64_t mask_length;
  qj_float_type mask_type;
  uint64_t mask_sequence_stride; /* 0 means that all sequences share it */
  uint64_t mask_head_stride;     /* 0 means that all heads share it */
  uint64_t mask_token_stride;    /* 0 means no padding */

  const float* mask_factors; /* [heads]: on the finite values of the mask, as in ggml's ALiBi */
  uint64_t mask_factors_length;
  const float* alibi; /* [heads]: each score loses this much for each position of distance */
  uint64_t alibi_length;
  const float* sinks; /* [heads]: the score of one more position, whose row of V is zero */
  uint64_t sinks_length;
} qj_attention;

/* Attends on the context's threads. A hidden position may hold anything, and a query that sees no
 * position gives zeros. */
QJ_API qj_status qj_attend(qj_context* context, const qj_attention* call);

/* The same on the host's threads, with the same bits, in the steps of qj_matmul_prepare. Both steps
 * take the whole call, and both write to the workspace, whose size is bounded for any number of
 * positions. Every compute share must run exactly once. */
QJ_API qj_status qj_attention_workspace_size(qj_context* context, const qj_attention* call,
                                             uint64_t* size);
/* A size that is enough for every call with these formats, widths and mode, and with no more
 * sequences * tokens * heads, at any number of positions. A small batch can need more than a large.
 */
QJ_API qj_status qj_attention_workspace_bound(qj_context* context, const qj_attention* call,
                                              uint64_t* size);
QJ_API qj_status qj_attention_share_count(qj_context* context, const qj_attention* call,
                                          uint64_t threads, uint64_t* nth);
QJ_API qj_status qj_attention_prepare(qj_context* context, const qj_attention* call,
                                      void* workspace, uint64_t size, uint64_t ith, uint64_t nth);
QJ_API qj_status qj_attention_compute(qj_context* context, const qj_attention* call,
                                      void* workspace, uint64_t size, uint64_t ith, uint64_t nth);

/* As qj_matmul_get_kernel. It, and the sizes above, ignore the arrays and the caches' bytes. */
QJ_API qj_status qj_attention_get_kernel(qj_context* context, const qj_attention* call,
                                         qj_kernel_info* info);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
