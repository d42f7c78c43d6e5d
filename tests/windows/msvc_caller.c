/* Built as MSVC would, but without its C runtime, which is not free. So this is the entry point. */
#include <quantjit/attention.h>
#include <quantjit/authoring.h>
#include <quantjit/convert.h>
#include <quantjit/graph.h>
#include <quantjit/recurrent.h>
#include <quantjit/tuning.h>

/* In tests/runtime/c_caller.c. */
qj_status multiply_from_c(const float* x, const void* blocks, uint64_t size, uint64_t in,
                          uint64_t out, float* y);
void ExitProcess(unsigned status);

/* NOLINTNEXTLINE(bugprone-reserved-identifier): MSVC's code refers to it if it uses floats */
int _fltused;

void start(void) {
  /* One block of q8_0, whose scale is 2 and whose first weight is 3. */
  static const uint8_t block[34] = {0x00, 0x40, 3};
  static const float x[32] = {7};
  float y = 0;
  ExitProcess(multiply_from_c(x, block, sizeof block, 32, 1, &y) == QJ_OK && y == 42 ? 0 : 1);
}
