/* A STAND-IN for llama.cpp, on any ggml: it places two weights and schedules a graph as that does.
 * It prints where each weight lies, and then the results. */
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kWidth = 512, kTokens = 5, kWeights = kWidth * kWidth, kNodes = 64 };

#ifdef AS_LLAMA
/* By this the plug-in knows llama.cpp. */
__declspec(dllexport) void llama_model_load_from_file(void) {}
#endif

static float values[kWeights];
static char blocks[kWeights * sizeof(float)], read_back[sizeof blocks];

static void draw_values(void) {
  for (int index = 0; index < kWeights; ++index) values[index] = (float)rand() / RAND_MAX - 0.5F;
}

static struct ggml_context* new_context(void) {
  return ggml_init((struct ggml_init_params){1 << 20, NULL, true});
}

static ggml_backend_buffer_type_t place_for(ggml_backend_dev_t cpu, struct ggml_tensor* weights) {
  const ggml_backend_dev_get_extra_bufts_t list = ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
  struct ggml_context* context = new_context();
  struct ggml_tensor* use =
      ggml_mul_mat(context, weights, ggml_new_tensor_2d(context, GGML_TYPE_F32, kWidth, 512));
  for (ggml_backend_buffer_type_t* type = list(cpu); *type != NULL; ++type) {
    weights->buffer = ggml_backend_buft_alloc_buffer(*type, 0);
    const bool is_taken = ggml_backend_dev_supports_op(cpu, use);
    weights->buffer = NULL;
    if (is_taken) return *type;
  }
  return ggml_backend_dev_buffer_type(cpu);
}

static struct ggml_tensor* load(ggml_backend_dev_t cpu, enum ggml_type type) {
  struct ggml_context* context = new_context();
  struct ggml_tensor* weights = ggml_new_tensor_2d(context, type, kWidth, kWidth);
  ggml_set_name(weights, ggml_type_name(type));
  ggml_backend_buffer_t buffer =
      ggml_backend_alloc_ctx_tensors_from_buft(context, place_for(cpu, weights));
  ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  draw_values();
  const size_t size = ggml_quantize_chunk(type, values, blocks, 0, kWidth, kWidth, NULL);
  ggml_backend_tensor_set(weights, blocks, 0, size);
  if (strcmp(ggml_backend_buffer_name(buffer), "QUANTJIT") == 0) {
    ggml_backend_tensor_get(weights, read_back, 0, size);
    if (memcmp(blocks, read_back, size) != 0) exit(EXIT_FAILURE);
  }
  printf("%s ", ggml_backend_buffer_name(buffer));
  return weights;
}

/* With "linked" it does not look for back ends. With "waiting" it then waits for a line. */
int main(int count, char** arguments) {
  const char* mode = count > 1 ? arguments[1] : "";
  if (strcmp(mode, "linked") != 0) ggml_backend_load_all();
  if (strcmp(mode, "waiting") == 0) {
    puts(mode);
    fflush(stdout);
    getchar();
  }
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  struct ggml_tensor* up = load(cpu, GGML_TYPE_Q4_0);
  struct ggml_tensor* down = load(cpu, GGML_TYPE_Q5_0);

  struct ggml_context* context = new_context();
  struct ggml_tensor* x = ggml_new_tensor_2d(context, GGML_TYPE_F32, kWidth, kTokens);
  struct ggml_tensor* hidden = ggml_mul_mat(context, up, ggml_rms_norm(context, x, 1e-5F));
  struct ggml_tensor* y = ggml_mul_mat(context, down, ggml_silu(context, hidden));
  ggml_set_input(x);
  ggml_set_output(y);
  struct ggml_cgraph* graph = ggml_new_graph_custom(context, kNodes, false);
  ggml_build_forward_expand(graph, y);

  ggml_backend_t backend = ggml_backend_dev_init(cpu, NULL);
  ggml_backend_sched_t scheduler = ggml_backend_sched_new(&backend, NULL, 1, kNodes, false, false);
  if (!ggml_backend_sched_alloc_graph(scheduler, graph)) return EXIT_FAILURE;
  draw_values();
  ggml_backend_tensor_set(x, values, 0, ggml_nbytes(x));
  if (ggml_backend_sched_graph_compute(scheduler, graph) != GGML_STATUS_SUCCESS)
    return EXIT_FAILURE;
  ggml_backend_tensor_get(y, values, 0, ggml_nbytes(y));
  for (int index = 0; index < kWidth * kTokens; ++index) printf("%g ", values[index]);
  return EXIT_SUCCESS;
}
