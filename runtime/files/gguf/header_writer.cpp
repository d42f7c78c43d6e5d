#include "runtime/files/gguf/header_writer.hpp"

#include <quantjit/quantjit.h>

#include <type_traits>

#include "formats/arithmetic.hpp"

namespace qj {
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

void append_list_head(std::string& to, std::uint32_t item, std::uint64_t count) {
  append_number<std::uint32_t>(to, item);
  append_number<std::uint64_t>(to, count);
}

}  // namespace

void GgufHeaderWriter::begin_key(std::string_view key, std::uint32_t type) {
  append_string(keys_, key);
  append_number<std::uint32_t>(keys_, type);
  ++key_count_;
}

void GgufHeaderWriter::copy_key(const GgufKey& key) {
  begin_key(key.name, key.is_list ? kGgufList : key.type);
  if (key.is_list) append_list_head(keys_, key.type, key.count);
  keys_ += key.items;
}

void GgufHeaderWriter::add_number(std::string_view key, std::uint32_t value) {
  begin_key(key, QJ_VALUE_U32);
  append_number<std::uint32_t>(keys_, value);
}

void GgufHeaderWriter::add_string(std::string_view key, std::string_view text) {
  begin_key(key, QJ_VALUE_STRING);
  append_string(keys_, text);
}

void GgufHeaderWriter::add_strings(std::string_view key, std::span<const std::string> texts) {
  begin_key(key, QJ_VALUE_LIST);
  append_list_head(keys_, QJ_VALUE_STRING, texts.size());
  for (const std::string& text : texts) append_string(keys_, text);
}

void GgufHeaderWriter::add_tensor(std::string_view name, std::span<const std::uint64_t> sizes,
                                  std::uint32_t type, std::uint64_t bytes) {
  append_string(tensors_, name);
  append_number<std::uint32_t>(tensors_, sizes.size());
  for (const std::uint64_t size : sizes) append_number<std::uint64_t>(tensors_, size);
  append_number<std::uint32_t>(tensors_, type);
  append_number<std::uint64_t>(tensors_, data_bytes_);
  data_bytes_ += round_up(bytes, alignment_);
  ++tensor_count_;
}

std::string GgufHeaderWriter::bytes() const {
  std::string all = "GGUF";
  append_number<std::uint32_t>(all, kGgufVersion);
  append_number<std::uint64_t>(all, tensor_count_);
  append_number<std::uint64_t>(all, key_count_);
  all += keys_;
  all += tensors_;
  all.resize(round_up<std::uint64_t>(all.size(), alignment_));
  return all;
}

}  // namespace qj
