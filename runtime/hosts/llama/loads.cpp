#include "loads.hpp"

#include "dispatch/switches.hpp"
#include "report.hpp"

namespace quantjit::llama {

void Loads::begin() {
  const std::scoped_lock lock(mutex_);
  end_own();
  current_.try_emplace(std::this_thread::get_id());
}

void Loads::end() {
  const std::scoped_lock lock(mutex_);
  end_own();
  std::erase_if(current_, [&](const auto& entry) {
    const ModelLoad& model = entry.second.model;
    const bool is_placed = model.is_real() && model.promised() == 0;
    if (is_placed) report(model);
    return is_placed;
  });
}

void Loads::end_own() {
  if (const auto own = current_.extract(std::this_thread::get_id())) report(own.mapped().model);
}

void Loads::report(const ModelLoad& model) {
  // What follows a model and offers nothing is an adapter.
  if (!model.is_real() || (saw_model_ && !model.was_offered())) return;
  saw_model_ = true;
  if (!model.is_all_taken() || qj::switched_on("QUANTJIT_VERBOSE")) say(model.summary());
}

// A question that follows the buffers is about the next model.
Loads::Current& Loads::asking() {
  if (current_[std::this_thread::get_id()].model.is_real()) end_own();
  return current_[std::this_thread::get_id()];
}

std::string Loads::shortage_in(Current& load, const Tensor& weights) {
  if (!load.budget) load.budget = users_budget_ ? *users_budget_ : measure_budget(held_);
  std::uint64_t needed = held_ + host_.bytes_of(weights);
  for (const auto& [thread, other] : current_) needed += other.model.promised();
  return needed - load.model.taken_as(weights) <= load.budget->bytes ? "" : load.budget->refusal;
}

std::string Loads::shortage(const Tensor& weights) {
  const std::scoped_lock lock(mutex_);
  return shortage_in(asking(), weights);
}

std::string Loads::take(const Tensor& weights) {
  const std::scoped_lock lock(mutex_);
  Current& load = asking();
  std::string reason = shortage_in(load, weights);
  if (reason.empty()) load.model.record(weights, host_.bytes_of(weights), "");
  return reason;
}

void Loads::leave(const Tensor& weights, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  asking().model.record(weights, host_.bytes_of(weights), reason);
}

void Loads::note_allocated(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  held_ += bytes;
  if (const auto own = current_.find(std::this_thread::get_id()); own != current_.end())
    own->second.model.record_allocation();
}

void Loads::note_freed(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  held_ -= bytes;
}

void Loads::note_weights(Words buffer) {
  const std::scoped_lock lock(mutex_);
  if (const auto own = current_.find(std::this_thread::get_id()); own != current_.end())
    own->second.model.record_buffer(host_.other_device_of(buffer), host_.size_of(buffer));
}

}  // namespace quantjit::llama
