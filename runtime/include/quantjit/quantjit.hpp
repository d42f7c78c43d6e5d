// The C++20 face of quantjit.h: owning handles, spans, exceptions, and block order in the type.
#pragma once

#include <quantjit/parts/checkpoint.hpp>
#include <quantjit/parts/context.hpp>
#include <quantjit/parts/gguf.hpp>
