// A part of <quantjit/quantjit.hpp>: enums, errors, and how C functions are called.
#pragma once

#include <quantjit/quantjit.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace quantjit {

enum class Order {
  row_major = QJ_ORDER_ROW_MAJOR,
  input_major = QJ_ORDER_INPUT_MAJOR,
  panel = QJ_ORDER_PANEL
};

enum class Isa {
  best = QJ_ISA_BEST,
  scalar = QJ_ISA_SCALAR,
  avx2 = QJ_ISA_AVX2,
  avx_vnni = QJ_ISA_AVX_VNNI,
  avx512 = QJ_ISA_AVX512,
  avx512_vnni = QJ_ISA_AVX512_VNNI,
  amx = QJ_ISA_AMX
};

enum class Activations {
  f32 = QJ_ACTIVATIONS_F32,
  i8 = QJ_ACTIVATIONS_I8,
  i16 = QJ_ACTIVATIONS_I16,
  bf16 = QJ_ACTIVATIONS_BF16,
  w12a12 = QJ_ACTIVATIONS_W12A12,
  w8a8 = QJ_ACTIVATIONS_W8A8,
  w7a7 = QJ_ACTIVATIONS_W7A7,
  automatic = QJ_ACTIVATIONS_AUTO
};

enum class Gating {
  none = QJ_GATING_NONE,
  silu = QJ_GATING_SILU,
  gelu = QJ_GATING_GELU,
  gelu_tanh = QJ_GATING_GELU_TANH
};

// The bits of floats of 16 bits.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

class Error : public std::runtime_error {
 public:
  Error(qj_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  qj_status status() const { return status_; }

 private:
  qj_status status_;
};

// A C struct whose strings stay valid as long as it does, even if it came from a temporary.
template <class Struct>
struct Info : Struct {
  std::shared_ptr<const void> owner;
};

namespace detail {

inline void check(qj_status status) {
  if (status != QJ_OK) throw Error(status, qj_last_error());
}

// Calls a C function whose last parameter receives a new object.
template <class T, class Create, class... Args>
std::shared_ptr<T> make(void (*destroy)(T*), Create create, Args... args) {
  T* object = nullptr;
  check(create(args..., &object));
  return {object, destroy};
}

// Calls a C function whose last parameter receives a number.
template <class Number, class Get, class... Args>
Number number(Get get, Args... args) {
  Number result = 0;
  check(get(args..., &result));
  return result;
}

// Calls a C function whose last parameter is a struct to fill.
template <class Struct, class Get, class... Args>
Struct query(Get get, Args... args) {
  Struct result = QJ_INIT(Struct);
  check(get(args..., &result));
  return result;
}

// The same, where the struct points into the object that is the first argument.
template <class Struct, class Get, class T, class... Args>
Info<Struct> info(Get get, const std::shared_ptr<T>& owner, Args... args) {
  return {query<Struct>(get, owner.get(), args...), owner};
}

// That of each of the things that `count` counts.
template <class Struct, class Count, class Get, class T>
std::vector<Info<Struct>> infos(Count count, Get get, const std::shared_ptr<T>& owner) {
  std::vector<Info<Struct>> all(count(owner.get()));
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = info<Struct>(get, owner, i);
  return all;
}

// The C API takes and gives paths in UTF-8, also on Windows.
inline std::string path_text(const std::filesystem::path& path) {
  const auto text = path.u8string();
  return {text.begin(), text.end()};
}

inline std::filesystem::path path_from(const std::string& text) {
  return decltype(std::filesystem::path().u8string())(text.begin(), text.end());
}

template <class>
inline constexpr bool never = false;

}  // namespace detail

}  // namespace quantjit
