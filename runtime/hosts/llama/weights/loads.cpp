#include "weights/loads.hpp"

#include <fmt/format.h>

#include "abi/type_table.hpp"

namespace quantjit::llama {
namespace {

constexpr const char* kUnoffered = "the program offered them for no repacking";

// Norms and biases have one row. llama.cpp marks some of its caches as weights, too.
bool is_matrix(const Tensor& tensor) {
  return tensor.is_leaf() && tensor.counts[1] > 1 &&
         tensor.label().find("cache") == std::string_view::npos;
}

}  // namespace

void Loads::begin() {
  const std::scoped_lock lock(mutex_);
  // Without the hook, a model is counted at its first use, which may follow the load of a LoRA.
  auto reasons = own().is_placed ? decltype(Load::reasons)() : std::move(own().reasons);
  end_own();
  own().reasons = std::move(reasons);
}

void Loads::end() {
  const std::scoped_lock lock(mutex_);
  end_own();
  std::erase_if(current_, [&](const auto& entry) {
    const Load& load = entry.second;
    const bool is_finished = load.is_placed && load.promised == 0;
    if (is_finished) report(load);
    return is_finished;
  });
}

void Loads::end_own() {
  if (const auto own = current_.extract(std::this_thread::get_id())) report(own.mapped());
}

// llama.cpp also rehearses loads, to see what fits, and places no tensor then.
void Loads::report(const Load& load) {
  const std::vector<Outcome> matrices = load.tally.matrices();
  if (!matrices.empty()) say(summary_of(matrices));
  for (const Outcome& outcome : matrices) {
    if (outcome.service == Service::left) report_.decline(outcome.description, outcome.reason);
  }
}

// A question that follows the buffers is about the next model.
Loads::Load& Loads::asking() {
  if (own().is_placed) end_own();
  return own();
}

std::string Loads::reserve(const Tensor& weights) {
  const std::scoped_lock lock(mutex_);
  Load& load = asking();
  if (load.reserved.contains(weights.label())) return {};
  if (!load.budget) {
    load.budget = settings_.prepack_bytes
                      ? MemoryBudget{*settings_.prepack_bytes,
                                     "QUANTJIT_PREPACK is " + settings_.prepack_text}
                      : measure_budget(held_);
  }
  const std::uint64_t bytes = types_.bytes_of(weights);
  std::uint64_t needed = held_ + bytes;
  for (const auto& [thread, other] : current_) needed += other.promised;
  if (needed > load.budget->bytes) return load.budget->refusal;
  if (!weights.label().empty()) load.reserved.emplace(weights.label());
  load.promised += bytes;
  return {};
}

void Loads::keep_in_place(const Tensor& weights, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  asking().reasons[host_.describe(weights)] = reason;
}

void Loads::note_allocated(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  held_ += bytes;
  own().promised = 0;
}

void Loads::note_freed(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  held_ -= bytes;
}

void Loads::note_tensor(const Tensor& tensor) {
  if (!is_matrix(tensor) || host_.holds_results(tensor.buffer)) return;
  const std::scoped_lock lock(mutex_);
  if (host_.holds_weights(tensor.buffer)) return count(own(), tensor, kUnoffered);
  Unmarked& buffer = own().unmarked[tensor.buffer];
  if (!buffer.tensors.empty() && tensor.data <= buffer.tensors.back().data) buffer.tensors.clear();
  buffer.buffer_bytes = host_.size_of(tensor.buffer);
  buffer.tensors.push_back(tensor);
}

void Loads::note_weights(Words buffer) {
  const std::scoped_lock lock(mutex_);
  const auto entry = own().unmarked.extract(buffer);
  if (!entry || entry.mapped().buffer_bytes != host_.size_of(buffer)) return;
  for (const Tensor& tensor : entry.mapped().tensors) count(own(), tensor, kUnoffered);
}

void Loads::note_first_use(const Tensor& weights) { count_until_graph(weights, kUnoffered); }

void Loads::note_received(const Tensor& weights) {
  count_until_graph(weights, "an RPC server's clients own the bytes");
}

void Loads::count_until_graph(const Tensor& weights, const char* unoffered) {
  if (!is_matrix(weights)) return;
  const std::scoped_lock lock(mutex_);
  count(own(), weights, unoffered);
  awaits_graph_ = true;
}

void Loads::count(Load& load, const Tensor& weights, const char* unoffered) {
  Outcome outcome = {.name = std::string(weights.label()),
                     .description = host_.describe(weights),
                     .bytes = types_.bytes_of(weights)};
  const std::string place = host_.name_of_type(host_.type_of(weights.buffer));
  if (!host_.is_on_cpu(weights.buffer)) {
    outcome.reason = "they lie on " + place;
  } else if (!types_.format_of(weights)) {
    outcome.reason = types_.match(weights).problem;
  } else if (host_.is_ordinary(weights.buffer)) {
    const auto given = load.reasons.find(outcome.description);
    outcome.service = Service::in_place;
    outcome.reason = given != load.reasons.end() ? given->second : unoffered;
    const std::int64_t rows = is_foreign(&weights) ? 1 : types_.match(weights).break_even.rows;
    // A late copy is for generation, so it needs a weight that is served then.
    if (outcome.reason == kCopiedLate &&
        (rows > 1 || !late_copies_.enlist(*types_.format_of(weights), weights)))
      outcome.reason = "a copy would slow the load; QUANTJIT_PREPACK=1 makes one";
    if (rows > 1) outcome.reason += fmt::format(" (ggml keeps batches of under {} rows)", rows);
  } else if (place == kBufferTypeName) {
    outcome.service = Service::prepacked;
  } else {
    outcome.reason = fmt::format("ggml's {} kernels take them{}", place,
                                 place == kAmxTypeName ? "; QUANTJIT_AMX=0 overrides that" : "");
  }
  load.tally.add(std::move(outcome));
  load.is_placed = true;
}

}  // namespace quantjit::llama
