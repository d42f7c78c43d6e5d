// The tables of functions that ggml's buffer types and buffers start with, as they have been in
// each known version of ggml-backend-impl.h.
//
// To add a version, name its new slots below and list all of them in its order. If ggml's plain CPU
// buffer has a function in a new slot, add that slot to kPlain too: which slots are null tells the
// layouts apart, as ggml's version numbers do not.
#pragma once

#include <algorithm>
#include <array>
#include <span>

namespace quantjit::llama {

// Has room for any table, and for the two words of data after that of a buffer type.
using Table = std::array<void*, 24>;

template <class Slot>
using Layout = std::span<const Slot>;

// ggml_backend_buffer_type_i
namespace type_slot {

enum Slot {
  get_name,
  alloc_buffer,
  alloc_buffer_n,
  get_alignment,
  get_max_size,
  get_alloc_size,
  get_alloc_size_n,
  is_host,
};

inline constexpr Slot kPlain[] = {get_name, alloc_buffer, get_alignment, is_host};
inline constexpr Slot kOurs[] = {get_name, alloc_buffer, get_alignment, get_alloc_size};

inline constexpr Slot kOldest[] = {get_name,     alloc_buffer,   get_alignment,
                                   get_max_size, get_alloc_size, is_host};
inline constexpr Slot kWithBatches[] = {get_name,         alloc_buffer, alloc_buffer_n,
                                        get_alignment,    get_max_size, get_alloc_size,
                                        get_alloc_size_n, is_host};
inline constexpr Layout<Slot> kLayouts[] = {kOldest, kWithBatches};

}  // namespace type_slot

// ggml_backend_buffer_i
namespace buffer_slot {

enum Slot {
  free_buffer,
  get_base,
  init_tensor,
  memset_tensor,
  set_tensor,
  get_tensor,
  set_tensor_2d,
  get_tensor_2d,
  cpy_tensor,
  clear,
  reset,
  set_tensor_n,
  get_tensor_n,
  cpy_tensor_n,
};

inline constexpr Slot kPlain[] = {free_buffer, get_base,   memset_tensor, set_tensor,
                                  get_tensor,  cpy_tensor, clear};
inline constexpr Slot kOurs[] = {free_buffer, get_base,   init_tensor, memset_tensor,
                                 set_tensor,  get_tensor, clear};

inline constexpr Slot kOldest[] = {free_buffer, get_base,   init_tensor, memset_tensor, set_tensor,
                                   get_tensor,  cpy_tensor, clear,       reset};
inline constexpr Slot kWith2d[] = {free_buffer, get_base,   init_tensor,   memset_tensor,
                                   set_tensor,  get_tensor, set_tensor_2d, get_tensor_2d,
                                   cpy_tensor,  clear,      reset};
inline constexpr Slot kWithBatches[] = {free_buffer,  get_base,    init_tensor,   memset_tensor,
                                        set_tensor,   get_tensor,  set_tensor_2d, get_tensor_2d,
                                        cpy_tensor,   clear,       reset,         set_tensor_n,
                                        get_tensor_n, cpy_tensor_n};
inline constexpr Layout<Slot> kLayouts[] = {kOldest, kWith2d, kWithBatches};

}  // namespace buffer_slot

template <class Slot>
void** slot_in(void** table, Layout<Slot> layout, Slot slot) {
  return table + (std::ranges::find(layout, slot) - layout.begin());
}

template <class Slot>
constexpr bool are_usable(std::span<const Layout<Slot>> layouts, Layout<Slot> ours) {
  return std::ranges::all_of(layouts, [&](Layout<Slot> layout) {
    const auto occurs_once = [&](Slot slot) { return std::ranges::count(layout, slot) == 1; };
    return layout.size() + 2 <= Table().size() && std::ranges::all_of(layout, occurs_once) &&
           std::ranges::all_of(ours, occurs_once);
  });
}

static_assert(are_usable<type_slot::Slot>(type_slot::kLayouts, type_slot::kOurs) &&
                  are_usable<buffer_slot::Slot>(buffer_slot::kLayouts, buffer_slot::kOurs),
              "a layout must fit a Table, repeat no slot, and hold all that the plug-in fills");

}  // namespace quantjit::llama
