#include "abi/type_table.hpp"

#include <atomic>
#include <cmath>
#include <mutex>
#include <stdexcept>
#include <system_error>

#include "abi/functions.hpp"
#include "runtime/system/pages.hpp"

namespace quantjit::llama {
namespace {

constexpr std::array<Placeholder, 4> kPlaceholders = {{{31, 256}, {32, 32}, {33, 4}, {5, 1}}};
constexpr std::int64_t kMostTypes = 512;
constexpr std::uint64_t kLargestBlock = 1 << 16;
constexpr std::uint64_t kCommonMultiple = 32;

std::atomic<bool> are_defined = false;

bool is_borrowed(std::int64_t id) {
  return std::ranges::count(kPlaceholders, id, &Placeholder::id) != 0;
}

// Nothing should decode a placeholder. Whatever does must not take the result for weights.
void decode_to_nan(const void* /*blocks*/, float* values, std::int64_t count) {
  std::fill_n(values, count, NAN);
}

}  // namespace

TypeTable::TypeTable(void* library) {
  const auto traits_of = function_in<const std::byte*(int)>(library, "ggml_get_type_traits");
  if (traits_of == nullptr) throw std::runtime_error("its ggml is too old; upgrade llama.cpp");
  first_ = traits_of(0);
  step_ = traits_of(1) - first_;
  while (count_ < kMostTypes && is_entry(entry(count_))) ++count_;
}

TypeTraits* TypeTable::entry(std::int64_t id) const {
  return reinterpret_cast<TypeTraits*>(const_cast<std::byte*>(first_) + id * step_);
}

// Whether it looks like a part of the table, as opposed to whatever follows that.
bool TypeTable::is_entry(const TypeTraits* traits) const {
  const void* library = qj::library_base(first_);
  return qj::library_base(traits + 1) == library &&
         static_cast<std::uint64_t>(traits->block_weights) <= kLargestBlock &&
         traits->block_bytes <= kLargestBlock &&
         (traits->name == nullptr ||
          is_borrowed((reinterpret_cast<const std::byte*>(traits) - first_) / step_) ||
          qj::library_base(traits->name) == library);
}

const TypeTraits* TypeTable::find(std::int64_t id) const {
  if (id >= count_ || is_placeholder(id)) return nullptr;
  const TypeTraits* traits = entry(id);
  return traits->name != nullptr && traits->block_weights != 0 ? traits : nullptr;
}

void TypeTable::define_placeholders() const {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (are_defined) return;
  for (const Placeholder& placeholder : kPlaceholders) {
    if (placeholder.id >= count_ || find(placeholder.id) != nullptr)
      throw std::runtime_error("its ggml has no spare type ids; use a tested llama.cpp");
  }
  // The pages may be shared with variables, so they stay writable.
  if (const std::error_code error = qj::make_writable({first_, first_ + count_ * step_}))
    throw std::system_error(error, "ggml's types cannot be changed");
  for (const auto& [id, weights] : kPlaceholders) {
    // An RPC client would ask its server about the size of a quantized type.
    *entry(id) = {.name = "quantjit",
                  .block_weights = weights,
                  .block_bytes = 1,
                  .is_quantized = false,
                  .to_float = decode_to_nan};
  }
  are_defined = true;
}

Placeholder placeholder_for(std::uint64_t in, std::uint64_t in_multiple) {
  return *std::ranges::find_if(kPlaceholders, [&](const Placeholder& placeholder) {
    const std::uint64_t weights = placeholder.weights_in_a_byte;
    return in % weights == 0 && (weights <= kCommonMultiple || in_multiple % weights == 0);
  });
}

bool has_placeholders() { return are_defined.load(std::memory_order_relaxed); }

bool is_placeholder(std::int64_t id) { return has_placeholders() && is_borrowed(id); }

}  // namespace quantjit::llama
