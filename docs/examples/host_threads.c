/* A kernel for an engine that has its own threads, input-major weights and arrays with offsets. */
#include <pthread.h>
#include <quantjit/quantjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kThreads = 3 };

typedef struct {
  qj_context* context;
  const qj_matmul* call;
  const void* workspace;
  uint64_t size;
  uint64_t index;
  qj_status status;
} Share;

static void* compute_share(void* argument) {
  Share* share = argument;
  share->status = qj_matmul_compute(share->context, share->call, share->workspace, share->size,
                                    share->index, kThreads);
  if (share->status != QJ_OK) fprintf(stderr, "%s\n", qj_last_error()); /* it is this thread's */
  return NULL;
}

static qj_status run_on_threads(qj_context* context, const qj_matmul* call) {
  uint64_t size = 0;
  qj_status status = qj_matmul_workspace_size(context, call, &size);
  if (status != QJ_OK) return status;
  void* workspace = malloc(size);
  if (workspace == NULL) return QJ_ERROR_MEMORY;
  status = qj_matmul_prepare(context, call, workspace, size, 0, 1);

  Share shares[kThreads];
  pthread_t threads[kThreads];
  int started = 0;
  while (status == QJ_OK && started < kThreads) {
    shares[started] = (Share){context, call, workspace, size, started, QJ_OK};
    if (pthread_create(&threads[started], NULL, compute_share, &shares[started]) == 0) {
      ++started;
    } else {
      status = QJ_ERROR_MEMORY;
    }
  }
  for (int i = 0; i < started; ++i) {
    pthread_join(threads[i], NULL);
    if (status == QJ_OK) status = shares[i].status;
  }
  free(workspace);
  return status;
}

/* Block b of output o is block b * out + o of the weights, which may start at any byte. It writes
 * every output, with the same bits at any number of threads, and keeps no pointer. */
static qj_status matvec(qj_context* context, const qj_format* format, const float* input,
                        size_t input_offset, const unsigned char* weights, size_t weight_offset,
                        size_t in, size_t out, float* output, size_t output_offset) {
  const qj_layout layout = {
      .struct_size = sizeof layout, .order = QJ_ORDER_INPUT_MAJOR, .out = out, .in = in};
  uint64_t size = 0;
  qj_weights* view = NULL;
  qj_status status = qj_packed_size(format, &layout, &size);
  if (status == QJ_OK)
    status = qj_weights_view(format, &layout, weights + weight_offset, size, &view);
  const qj_matmul call = {.struct_size = sizeof call,
                          .weights = view,
                          .m = 1,
                          .x = input + input_offset,
                          .x_length = in,
                          .y = output + output_offset,
                          .y_length = out};
  if (status == QJ_OK) status = run_on_threads(context, &call);
  qj_weights_destroy(view);
  return status;
}

int main(void) {
  qj_context* context = NULL;
  qj_format* q8_0 = NULL;
  if (qj_context_create(NULL, &context) != QJ_OK || qj_format_find("q8_0", &q8_0) != QJ_OK) {
    fprintf(stderr, "%s\n", qj_last_error());
    return 1;
  }

  /* Two outputs of three blocks, from byte 1. Each block is the scale 1.0 and 32 equal codes. */
  unsigned char weights[1 + 6 * 34] = {0};
  for (int block = 0; block < 6; ++block) {
    weights[1 + 34 * block + 1] = 0x3C;
    memset(&weights[1 + 34 * block + 2], 3 * (block % 2) + block / 2 + 1, 32);
  }
  float x[5 + 96];
  for (int i = 0; i < 5 + 96; ++i) x[i] = 127;

  const size_t widths[] = {96, 0, 40};
  for (int i = 0; i < 3; ++i) {
    float y[3] = {-1, -1, -1};
    if (matvec(context, q8_0, x, 5, weights, 1, widths[i], 2, y, 1) == QJ_OK) {
      printf("%g %g %g\n", y[0], y[1], y[2]); /* -1 24384 60960, then -1 0 0 */
    } else {
      puts(qj_last_error()); /* 40 is no whole number of blocks */
    }
  }
  qj_format_destroy(q8_0);
  qj_context_destroy(context);
  return 0;
}
