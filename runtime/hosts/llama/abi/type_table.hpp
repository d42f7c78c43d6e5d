// ggml's table of tensor types. It has no way to ask how many there are, and none to add one.
//
// A tensor of a type that ggml lacks is *foreign*. ggml is told that it has a *placeholder* type,
// under an id that ggml has retired, with a size too small to matter. Its real bytes stay in the
// plug-in's own mapping of the file.
#pragma once

#include "abi/structs.hpp"

namespace quantjit::llama {

class TypeTable {
 public:
  // Throws if the dlopen handle `library` has no such table.
  explicit TypeTable(void* library);

  // Null unless ggml defines the type itself.
  const TypeTraits* find(std::int64_t id) const;
  void define_placeholders() const;

 private:
  TypeTraits* entry(std::int64_t id) const;
  bool is_entry(const TypeTraits* traits) const;

  const std::byte* first_;
  std::ptrdiff_t step_;
  std::int64_t count_ = 0;
};

struct Placeholder {
  int id;
  std::int64_t weights_in_a_byte;
};

// The smallest that suits rows of `in` weights, and views of whole multiples of `in_multiple`.
Placeholder placeholder_for(std::uint64_t in, std::uint64_t in_multiple);
// Both are false until placeholders are defined.
bool has_placeholders();
bool is_placeholder(std::int64_t id);
inline bool is_foreign(const Tensor* tensor) {
  return tensor != nullptr && is_placeholder(tensor->type);
}

}  // namespace quantjit::llama
