/* Recurrent layers, as steps of a graph. All tensors are F32 unless it says otherwise. */
#ifndef QUANTJIT_RECURRENT_H
#define QUANTJIT_RECURRENT_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <quantjit/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A state is one row of floats. `after` may lie in `before`, and is then updated where it lies. */
typedef struct qj_states {
  qj_tensor before; /* [state, sequences], or any number of rows if `rows` is given */
  qj_tensor rows;   /* absent, or I32 [sequences]: the row of `before` that each starts from */
  /* [state, sequences, kept]. Entry n is the state n tokens before the end, to which a draft can be
   * rolled back. Those that would lie before the first token are left as they are. */
  qj_tensor after;
} qj_states;

/* A state is [width, channels, heads]. For each token, and each of its rows s:
 *
 *   s *= exp(g);  s += beta * (v - s . k) * k;  y = scale * s . q */
typedef struct qj_delta_rule {
  uint64_t struct_size;
  qj_tensor y;    /* [channels, heads, tokens, sequences] */
  qj_tensor v;    /* the same */
  qj_tensor q;    /* [width, a divisor of heads, tokens, sequences] */
  qj_tensor k;    /* the same */
  qj_tensor g;    /* [1 or width, heads, tokens, sequences] */
  qj_tensor beta; /* [1, heads, tokens, sequences] */
  qj_states states;
  float scale; /* 0 means 1 / sqrt(width) */
  /* Consecutive heads share one of q and k, as in transformers. Unless 0, heads take them in turn,
   * as in GGUF files. */
  uint64_t heads_alternate;
} qj_delta_rule;

/* Mamba's selective scan. A state is [width, channels, heads]. For each token, and each row s:
 *
 *   t = softplus(dt);  s = exp(t * a) * s + t * x * b;  y = s . c */
typedef struct qj_scan {
  uint64_t struct_size;
  qj_tensor y;  /* [channels, heads, tokens, sequences] */
  qj_tensor x;  /* the same */
  qj_tensor dt; /* [1, heads, tokens, sequences] */
  qj_tensor a;  /* [1 or width, heads] */
  qj_tensor b;  /* [width, a divisor of heads, tokens, sequences]; consecutive heads share one */
  qj_tensor c;  /* the same */
  qj_states states;
} qj_scan;

/* The short causal convolution. A state is [taps - 1, channels]: the latest x, the oldest first. */
typedef struct qj_convolution {
  uint64_t struct_size;
  qj_tensor y;       /* [channels, tokens, sequences] */
  qj_tensor x;       /* the same */
  qj_tensor weights; /* [taps, channels], with at least 2 taps */
  qj_tensor bias;    /* absent, or [channels] */
  qj_states states;
  uint64_t has_silu; /* unless 0, y goes through SiLU */
} qj_convolution;

QJ_API qj_status qj_graph_add_delta_rule(qj_graph* graph, const qj_delta_rule* call);
QJ_API qj_status qj_graph_add_scan(qj_graph* graph, const qj_scan* call);
QJ_API qj_status qj_graph_add_convolution(qj_graph* graph, const qj_convolution* call);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
