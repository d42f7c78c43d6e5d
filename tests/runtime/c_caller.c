/* The header must be C. This is what an engine with input-major weights would write. */
#include <quantjit/quantjit.h>
#include <stddef.h>

qj_status multiply_from_c(const float* x, const void* blocks, uint64_t size, uint64_t in,
                          uint64_t out, float* y) {
  qj_format* format = NULL;
  qj_weights* weights = NULL;
  qj_context* context = NULL;
  qj_layout layout = QJ_INIT(qj_layout);
  layout.order = QJ_ORDER_INPUT_MAJOR;
  layout.out = out;
  layout.in = in;
  qj_status status = qj_format_find("q8_0", &format);
  if (status == QJ_OK) status = qj_weights_view(format, &layout, blocks, size, &weights);
  qj_format_destroy(format);
  if (status == QJ_OK) status = qj_context_create(NULL, &context);
  const qj_matmul call = {.struct_size = sizeof call,
                          .weights = weights,
                          .m = 1,
                          .x = x,
                          .x_length = in,
                          .y = y,
                          .y_length = out};
  if (status == QJ_OK) status = qj_matmul_wt(context, &call);
  qj_context_destroy(context);
  qj_weights_destroy(weights);
  return status;
}
