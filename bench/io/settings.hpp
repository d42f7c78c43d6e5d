// Orders, modes, ISAs and formats as the user spells them.
#pragma once

#include <quantjit/quantjit.hpp>

#include <array>
#include <string>
#include <vector>

namespace jitbench {

using quantjit::Activations;
using quantjit::AnyWeights;
using quantjit::Context;
using quantjit::Format;
using quantjit::Isa;
using quantjit::Order;

inline constexpr std::array kAllOrders{Order::row_major, Order::input_major, Order::panel};
inline constexpr std::array kAllModes{Activations::f32,  Activations::i8,       Activations::i16,
                                      Activations::bf16, Activations::w12a12,   Activations::w8a8,
                                      Activations::w7a7, Activations::automatic};
// Including those that this CPU lacks.
std::vector<Isa> all_isas();

std::string name_of(Order order);
std::string name_of(Activations mode);
std::string name_of(Isa isa);

bool is_descriptor_path(const std::string& text);
Format find_format(const std::string& name_or_path);
std::vector<Format> find_formats(const std::vector<std::string>& names_or_paths);

// Says on stderr what a context set aside of its profile.
void note_profile_problems(const qj_context_info& info);
// Says on stderr if a context has lost some of the threads that it was made with.
void note_refused_threads(const Context& context, std::uint64_t at_first);
// Says on stderr why the interpreter runs `kernel`, if it does and the user did not ask for it.
void note_if_interpreted(const qj_kernel_info& kernel, Isa requested);

}  // namespace jitbench
