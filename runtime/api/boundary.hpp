// What every function of the C API does on the way in and out.
#pragma once

#include <quantjit/quantjit.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include "formats/error.hpp"
#include "runtime/ops/weights.hpp"
#include "runtime/system/float_environment.hpp"

struct qj_format {
  qj::FormatPtr format;
};

struct qj_weights {
  explicit qj_weights(qj::Weights from) : weights(std::move(from)), format{weights.format()} {}

  qj::Weights weights;
  qj_format format;
};

namespace qj {

// Call it in a catch block.
qj_status record_exception() noexcept;

template <class Body>
qj_status guarded(Body body) noexcept {
  try {
    const FloatEnvironment environment;
    body();
    return QJ_OK;
  } catch (...) {
    return record_exception();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(Fault::argument, "`{}` is NULL", name);
  return *pointer;
}

template <class T>
std::span<T> required_span(T* pointer, std::uint64_t count, const char* name) {
  return {count == 0 ? pointer : &required(pointer, name), count};
}

// Sets *handle to the result of `make`, or to NULL on failure.
template <class Handle, class Make>
qj_status create(Handle** handle, Make make) {
  return guarded([&] {
    required(handle, "the result") = nullptr;
    *handle = new Handle(make());
  });
}

qj_status create_string(char** text, const std::function<std::string()>& make) noexcept;

// The caller's struct may come from an older or a newer header.
std::uint64_t checked_struct_size(const void* given, const char* name);

template <class Struct>
Struct read_struct(const Struct* given, const char* name) {
  const std::uint64_t size = checked_struct_size(given, name);
  if (size == sizeof(Struct)) return *given;
  const auto* bytes = reinterpret_cast<const char*>(given);
  const std::uint64_t known = std::min<std::uint64_t>(size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    fail(Fault::unsupported, "`{}` sets members that this quantjit lacks; upgrade the library",
         name);
  }
  Struct result{};
  std::memcpy(&result, given, known);
  return result;
}

template <class Struct>
void write_struct(Struct* given, Struct value) {
  value.struct_size = checked_struct_size(given, "info");
  std::memset(given, 0, value.struct_size);
  std::memcpy(given, &value, std::min<std::uint64_t>(value.struct_size, sizeof value));
}

// A C caller can put any int in an enum.
template <class Enum>
int enum_value(const Enum& given) {
  int value = 0;
  std::memcpy(&value, &given, sizeof value);
  return value;
}

Order to_order(int order);
inline bool is_activations(int mode) { return mode >= 0 && mode < std::ssize(kActivationNames); }
Activations to_activations(int mode);

}  // namespace qj
