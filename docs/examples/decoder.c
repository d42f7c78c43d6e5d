/* A llama decoder on one graph: decoder MODEL.gguf COUNT TOKEN...
 *
 * It reads the prompt's token ids, and prints each of COUNT greedy tokens with its logit. The graph
 * is planned once, and runs for every token. It takes plain models, without biases or scaled RoPE.
 */
#include <math.h>
#include <quantjit/graph.h>
#include <stdio.h>
#include <stdlib.h>

enum { CAPACITY = 2048, WIDEST_HEAD = 256 };

static qj_gguf* file;
static qj_graph* graph;

/* What changes between runs. */
static int32_t token, position, length;
static float cosines[WIDEST_HEAD / 2], sines[WIDEST_HEAD / 2];

static void require(int holds, const char* problem) {
  if (holds) return;
  fprintf(stderr, "decoder: %s\n", problem);
  exit(1);
}

static void check(qj_status status) {
  if (status != QJ_OK) require(0, qj_last_error());
}

static void* allocate(uint64_t size) {
  void* memory = calloc(size, 1);
  require(memory != NULL, "out of memory");
  return memory;
}

static double number(const char* key) {
  qj_value value = QJ_INIT(qj_value);
  check(qj_gguf_get_value(file, key, 0, &value));
  return value.number;
}

static int has(const char* name) {
  qj_format* format = NULL;
  const qj_status status = qj_gguf_format(file, name, &format);
  qj_format_destroy(format);
  return status != QJ_ERROR_NOT_FOUND;
}

/* Those of a layer, or with -1 of the model. */
static qj_weights* weights(int layer, const char* name) {
  char full[64];
  snprintf(full, sizeof full, "blk.%d.%s", layer, name);
  qj_weights* found;
  check(qj_gguf_weights(file, layer < 0 ? name : full, &found));
  return found;
}

static qj_weights_info info_of(const qj_weights* w) {
  qj_weights_info info = QJ_INIT(qj_weights_info);
  check(qj_weights_get_info(w, &info));
  return info;
}

static qj_tensor row(const void* data, uint64_t count, qj_element type) {
  return (qj_tensor){.data = data, .axes = 1, .counts = {count}, .type = type};
}

static qj_tensor temporary(uint64_t count) {
  void* address;
  check(qj_graph_temporary(graph, count * sizeof(float), &address));
  return row(address, count, QJ_ELEMENT_F32);
}

static qj_tensor add(qj_step step) {
  step.struct_size = sizeof step;
  check(qj_graph_add(graph, &step));
  return step.y;
}

static qj_tensor normalize(qj_tensor x, qj_weights* w) {
  const uint64_t count = x.counts[0];
  float* factors = allocate(count * sizeof(float));
  check(qj_weights_dequantize(w, factors, count));
  qj_weights_destroy(w);
  const float epsilon = (float)number("llama.attention.layer_norm_rms_epsilon");
  x = add((qj_step){.op = QJ_OP_RMS_NORM, .y = temporary(count), .x = x, .a = epsilon});
  return add((qj_step){.op = QJ_OP_MULTIPLY, .y = x, .x = x, .z = row(factors, count, x.type)});
}

/* x * W^T, times silu(x * gate^T) if there is a gate. It is added to `sum`, if that is given. */
static qj_tensor multiply(qj_tensor x, qj_weights* w, qj_weights* gate, const qj_tensor* sum) {
  const qj_tensor y = sum != NULL ? *sum : temporary(info_of(w).out);
  const qj_matmul call = {.struct_size = sizeof call,
                          .weights = w,
                          .activations = QJ_ACTIVATIONS_F32, /* I8 is faster, and less exact */
                          .m = 1,
                          .x = x.data,
                          .x_length = x.counts[0],
                          .y = (float*)y.data,
                          .y_length = y.counts[0],
                          .accumulate = sum != NULL,
                          .gate = gate,
                          .gating = gate != NULL ? QJ_GATING_SILU : QJ_GATING_NONE};
  check(qj_graph_add_matmul(graph, &call));
  qj_weights_destroy(w); /* the graph shares them */
  qj_weights_destroy(gate);
  return y;
}

static qj_tensor rotate(qj_tensor x, uint64_t width) {
  const qj_tensor heads = {.data = x.data, .axes = 2, .counts = {width, x.counts[0] / width}};
  add((qj_step){.op = QJ_OP_ROPE,
                .y = heads,
                .x = heads,
                .z = row(cosines, width / 2, QJ_ELEMENT_F32),
                .w = row(sines, width / 2, QJ_ELEMENT_F32)});
  return x;
}

/* Writes x at `position` of a new cache. */
static qj_cache remember(qj_tensor x, uint64_t width, const qj_format* f16) {
  const uint64_t size = CAPACITY * x.counts[0] * sizeof(uint16_t);
  const qj_tensor rows = {allocate(size), 2, {x.counts[0], CAPACITY}, QJ_ELEMENT_F16};
  add((qj_step){.op = QJ_OP_SCATTER, .y = rows, .x = x, .z = row(&position, 1, QJ_ELEMENT_I32)});
  return (qj_cache){.struct_size = sizeof(qj_cache),
                    .format = f16,
                    .data = rows.data,
                    .size = size,
                    .positions = CAPACITY,
                    .heads = x.counts[0] / width,
                    .width = width};
}

static qj_tensor attend(qj_tensor q, qj_tensor k, qj_tensor v, uint64_t width) {
  qj_format* f16;
  check(qj_format_find("f16", &f16));
  const qj_cache keys = remember(rotate(k, width), width, f16);
  const qj_cache values = remember(v, width, f16);
  const qj_tensor y = temporary(q.counts[0]);
  const qj_attention call = {.struct_size = sizeof call,
                             .keys = &keys,
                             .values = &values,
                             .tokens = 1,
                             .heads = q.counts[0] / width,
                             .q = rotate(q, width).data,
                             .q_length = q.counts[0],
                             .y = (float*)y.data,
                             .y_length = y.counts[0],
                             .lengths = &length,
                             .lengths_length = 1};
  check(qj_graph_add_attention(graph, &call));
  qj_format_destroy(f16);
  return y;
}

/* Returns the logits. */
static qj_tensor add_model(uint64_t head_width) {
  qj_weights* table = weights(-1, "token_embd.weight");
  const qj_weights_info shape = info_of(table);
  const qj_tensor residual = add((qj_step){.op = QJ_OP_GATHER,
                                           .y = temporary(shape.in),
                                           .z = row(&token, 1, QJ_ELEMENT_I32),
                                           .weights = table});
  qj_weights_destroy(table);
  for (int i = 0; i < number("llama.block_count"); ++i) {
    qj_tensor x = normalize(residual, weights(i, "attn_norm.weight"));
    const qj_tensor q = multiply(x, weights(i, "attn_q.weight"), NULL, NULL);
    const qj_tensor k = multiply(x, weights(i, "attn_k.weight"), NULL, NULL);
    const qj_tensor v = multiply(x, weights(i, "attn_v.weight"), NULL, NULL);
    multiply(attend(q, k, v, head_width), weights(i, "attn_output.weight"), NULL, &residual);
    x = normalize(residual, weights(i, "ffn_norm.weight"));
    x = multiply(x, weights(i, "ffn_up.weight"), weights(i, "ffn_gate.weight"), NULL);
    multiply(x, weights(i, "ffn_down.weight"), NULL, &residual);
  }
  const qj_tensor x = normalize(residual, weights(-1, "output_norm.weight"));
  const char* head = has("output.weight") ? "output.weight" : "token_embd.weight";
  const qj_tensor logits = row(allocate(shape.out * sizeof(float)), shape.out, QJ_ELEMENT_F32);
  return add(
      (qj_step){.op = QJ_OP_COPY, .y = logits, .x = multiply(x, weights(-1, head), NULL, NULL)});
}

int main(int argc, char** argv) {
  require(argc > 3, "usage: decoder MODEL.gguf COUNT TOKEN...");
  const int prompt = argc - 3;
  const long count = strtol(argv[2], NULL, 10);
  require(count > 0 && count <= CAPACITY - prompt, "COUNT must be positive, and fit the cache");
  qj_context* context;
  check(qj_context_create(NULL, &context));
  check(qj_gguf_open(argv[1], NULL, &file));
  require(!has("rope_freqs.weight") && !has("blk.0.attn_q.bias"), "this is no plain llama");
  qj_weights* queries = weights(0, "attn_q.weight");
  const int head_width = (int)((double)info_of(queries).out / number("llama.attention.head_count"));
  qj_weights_destroy(queries);
  require(head_width > 0 && head_width <= WIDEST_HEAD, "the heads are too wide");

  check(qj_graph_create(context, &graph));
  const qj_tensor result = add_model(head_width);
  const float* logits = result.data;
  check(qj_graph_finish(graph, NULL));

  const double base = number("llama.rope.freq_base");
  for (position = 0; position < prompt + count - 1; ++position) {
    if (position < prompt) token = (int32_t)strtol(argv[3 + position], NULL, 10);
    length = position + 1;
    for (int i = 0; i < head_width / 2; ++i) {
      const double angle = position * pow(base, -2.0 * i / head_width);
      cosines[i] = (float)cos(angle);
      sines[i] = (float)sin(angle);
    }
    check(qj_graph_run(graph));
    for (int32_t i = 0; i < result.counts[0]; ++i) {
      if (i == 0 || logits[i] > logits[token]) token = i;
    }
    if (length >= prompt) printf("%d %g\n", token, logits[token]);
  }
  qj_graph_destroy(graph);
  qj_gguf_destroy(file);
  qj_context_destroy(context);
  return 0;
}
