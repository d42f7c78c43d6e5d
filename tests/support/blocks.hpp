// Blocks written out byte by byte.
#pragma once

#include <cstdint>

#include "support/helpers.hpp"

namespace test {

inline constexpr std::uint16_t kOne = 0x3C00;  // as a binary16

template <class T>
std::vector<T> operator+(std::vector<T> first, const std::vector<T>& second) {
  std::ranges::copy(second, std::back_inserter(first));
  return first;
}

template <class T>
std::vector<T> repeated(const std::vector<T>& part, int times) {
  std::vector<T> whole;
  for (int i = 0; i < times; ++i) whole = std::move(whole) + part;
  return whole;
}

template <class T>
Bytes bytes_of(T value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {bytes.begin(), bytes.end()};
}

inline Bytes filled(std::size_t count, int byte) {
  return Bytes(count, static_cast<std::byte>(byte));
}
inline Bytes half(std::uint16_t bits) { return bytes_of(bits); }
inline Bytes q8_block(int code) { return half(kOne) + filled(32, code); }

// Row-major weights that own a copy of `bytes`.
inline AnyWeights weights_of(const std::string& name, std::uint64_t out, const Bytes& bytes) {
  const Format format = Format::find(name);
  const std::uint64_t in =
      bytes.size() / out / format.info().block_bytes * format.info().block_weights;
  return AnyWeights(format, Order::row_major, {out, in}, bytes).prepack(Order::row_major);
}

}  // namespace test
