#include "model_load.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "memory_budget.hpp"

namespace quantjit::llama {

void ModelLoad::record(const Tensor& tensor, std::uint64_t bytes, std::string reason) {
  taken_ -= taken_as(tensor);
  if (reason.empty()) taken_ += bytes;
  Outcome& outcome =
      tensor.label().empty() ? nameless_.emplace_back() : named_[std::string(tensor.label())];
  outcome = {bytes, std::move(reason)};
}

void ModelLoad::record_buffer(const std::string& device, std::uint64_t bytes) {
  if (bytes != 0) (device.empty() ? in_cpu_buffers_ : on_devices_[device]) += bytes;
}

std::uint64_t ModelLoad::taken_as(const Tensor& tensor) const {
  const auto found = named_.find(tensor.label());
  return found != named_.end() && found->second.reason.empty() ? found->second.bytes : 0;
}

std::map<std::string, std::uint64_t> ModelLoad::left_by_reason() const {
  std::map<std::string, std::uint64_t> left;
  for (const auto& [name, outcome] : named_) left[outcome.reason] += outcome.bytes;
  for (const Outcome& outcome : nameless_) left[outcome.reason] += outcome.bytes;
  left.erase("");

  std::string devices;
  std::uint64_t on_devices = 0;
  for (const auto& [device, bytes] : on_devices_) {
    devices += (devices.empty() ? "" : " and ") + device;
    on_devices += bytes;
  }
  if (on_devices != 0) {
    left[fmt::format(
        "it lies on {}, and the plug-in serves only the layers that "
        "-ngl leaves on this CPU",
        devices)] = on_devices;
  }
  if (!was_offered() && in_cpu_buffers_ != 0)
    left["llama.cpp did not offer it; beside a GPU, add --no-host"] = in_cpu_buffers_;
  return left;
}

std::string ModelLoad::summary() const {
  const auto left = left_by_reason();
  std::uint64_t total = taken_;
  for (const auto& [reason, bytes] : left) total += bytes;
  const double mebibytes = static_cast<double>(total) / kMebibyte;
  if (left.empty()) return fmt::format("took 100% of the model's {:.1f} MiB of weights", mebibytes);

  // Rounded down, so that 100% means all; and 0% means none.
  const std::uint64_t percent = taken_ != 0 ? std::max<std::uint64_t>(100 * taken_ / total, 1) : 0;
  const auto main =
      std::ranges::max_element(left, {}, [](const auto& entry) { return entry.second; });
  return fmt::format(
      "took {}% of the model's {:.1f} MiB of weights, and left the rest {}because {}", percent,
      mebibytes, left.size() > 1 ? "mainly " : "", main->first);
}

}  // namespace quantjit::llama
