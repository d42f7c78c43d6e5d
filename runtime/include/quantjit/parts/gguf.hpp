// A part of <quantjit/quantjit.hpp>: model files.
#pragma once

#include <quantjit/parts/weights.hpp>

namespace quantjit {

class Gguf {
 public:
  // `types` says what clashing type ids mean in this file.
  explicit Gguf(const std::filesystem::path& path,
                const std::vector<std::pair<std::int64_t, Format>>& types = {}) {
    std::vector<qj_gguf_type_choice> choices;
    choices.reserve(types.size());
    for (const auto& [id, format] : types) choices.push_back({id, format.handle()});
    qj_gguf_options options = QJ_INIT(qj_gguf_options);
    options.types = choices.data();
    options.type_count = choices.size();
    handle_ =
        detail::make(qj_gguf_destroy, qj_gguf_open, detail::path_text(path).c_str(), &options);
  }

  std::vector<std::filesystem::path> part_paths() const {
    std::vector<std::filesystem::path> paths;
    while (const char* path = qj_gguf_part_path(handle(), paths.size()))
      paths.push_back(detail::path_from(path));
    return paths;
  }
  std::vector<Info<qj_tensor_info>> tensors() const {
    return detail::infos<qj_tensor_info>(qj_gguf_tensor_count, qj_gguf_get_tensor_info, handle_);
  }
  Weights<Order::row_major> weights(const std::string& name) const {
    return Weights<Order::row_major>(
        AnyWeights(detail::make(qj_weights_destroy, qj_gguf_weights, handle(), name.c_str())));
  }
  Format format(const std::string& name) const {
    return Format(detail::make(qj_format_destroy, qj_gguf_format, handle(), name.c_str()));
  }
  std::vector<Info<qj_key_info>> keys() const {
    return detail::infos<qj_key_info>(qj_gguf_key_count, qj_gguf_get_key_info, handle_);
  }
  Info<qj_value> value(const std::string& key, std::uint64_t item = 0) const {
    return detail::info<qj_value>(qj_gguf_get_value, handle_, key.c_str(), item);
  }
  const qj_gguf* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<const qj_gguf> handle_;
};

}  // namespace quantjit
