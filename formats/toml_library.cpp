// The one copy of toml++'s compiled code. Some bad input breaks its assertions before it is refused
// properly, so they must neither abort nor, as under NDEBUG, become assumptions.
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)
#define TOML_IMPLEMENTATION
#include <toml++/toml.h>
