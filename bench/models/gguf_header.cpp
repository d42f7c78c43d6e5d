#include "models/gguf_header.hpp"

#include <type_traits>

namespace jitbench {
namespace {

constexpr std::uint32_t kGgufVersion = 3;

template <class Number>
void append_number(std::string& to, std::type_identity_t<Number> number) {
  to.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_string(std::string& to, std::string_view text) {
  append_number<std::uint64_t>(to, text.size());
  to += text;
}

void append_list_head(std::string& to, qj_value_type item, std::uint64_t count) {
  append_number<std::uint32_t>(to, item);
  append_number<std::uint64_t>(to, count);
}

}  // namespace

void GgufHeader::begin_key(std::string_view key, qj_value_type type) {
  append_string(keys_, key);
  append_number<std::uint32_t>(keys_, type);
  ++key_count_;
}

void GgufHeader::copy_key(const qj_key_info& key) {
  begin_key(key.name, key.is_list != 0 ? QJ_VALUE_LIST : key.type);
  if (key.is_list != 0) append_list_head(keys_, key.type, key.count);
  keys_.append(static_cast<const char*>(key.data), key.size);
}

void GgufHeader::add_number(std::string_view key, std::uint32_t value) {
  begin_key(key, QJ_VALUE_U32);
  append_number<std::uint32_t>(keys_, value);
}

void GgufHeader::add_string(std::string_view key, std::string_view text) {
  begin_key(key, QJ_VALUE_STRING);
  append_string(keys_, text);
}

void GgufHeader::add_strings(std::string_view key, std::span<const std::string> texts) {
  begin_key(key, QJ_VALUE_LIST);
  append_list_head(keys_, QJ_VALUE_STRING, texts.size());
  for (const std::string& text : texts) append_string(keys_, text);
}

void GgufHeader::add_tensor(const qj_tensor_info& like, std::uint32_t type, std::uint64_t bytes) {
  append_string(tensors_, like.name);
  append_number<std::uint32_t>(tensors_, like.dimensions);
  for (const std::uint64_t size : std::span(like.sizes, like.dimensions))
    append_number<std::uint64_t>(tensors_, size);
  append_number<std::uint32_t>(tensors_, type);
  append_number<std::uint64_t>(tensors_, data_bytes_);
  data_bytes_ += bytes + padding_after(bytes);
  ++tensor_count_;
}

std::string GgufHeader::bytes() const {
  std::string all = "GGUF";
  append_number<std::uint32_t>(all, kGgufVersion);
  append_number<std::uint64_t>(all, tensor_count_);
  append_number<std::uint64_t>(all, key_count_);
  all += keys_;
  all += tensors_;
  all.resize(all.size() + padding_after(all.size()));
  return all;
}

std::uint64_t GgufHeader::padding_after(std::uint64_t bytes) const {
  return (alignment_ - bytes % alignment_) % alignment_;
}

}  // namespace jitbench
