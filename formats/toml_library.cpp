// The one copy of toml++'s compiled code.
#define TOML_IMPLEMENTATION
#include <toml++/toml.h>
