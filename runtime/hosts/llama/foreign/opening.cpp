#include "foreign/opening.hpp"

#include <cstring>

#include "abi/type_table.hpp"
#include "foreign/devices.hpp"
#include "foreign/memory.hpp"
#include "foreign/model.hpp"
#include "formats/arithmetic.hpp"
#include "plugin.hpp"
#include "runtime/files/gguf/header.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/libraries.hpp"

namespace quantjit::llama {
namespace {

// Every ggml that the plug-in knows has these types, or has retired them.
constexpr std::int64_t kLastCommonType = 39;

// As a tensor's record ends.
struct [[gnu::packed]] TypeAndOffset {
  std::int32_t type;
  std::uint64_t offset;
};

std::uint64_t bytes_in_blocks(const qj::GgufRecord& record, std::uint64_t weights,
                              std::uint64_t bytes) {
  return qj::checked_size(qj::checked_size(record.out, record.experts),
                          qj::checked_size(record.in / weights, bytes));
}

class Opener {
 public:
  explicit Opener(const QuantjitOpening& opening)
      : opening_(opening),
        types_(opening.ggml),
        file_(opening.path),
        header_(qj::read_gguf_header(file_.bytes(), opening.path)) {}

  bool is_first_part() const { return header_.split_index == 0; }
  const qj::GgufRecord* first_foreign() const {
    const auto found =
        std::ranges::find_if(header_.records, [&](auto& record) { return is_foreign(record); });
    return found != header_.records.end() ? &*found : nullptr;
  }

  // Other programs copy, convert or upload the bytes of tensors themselves.
  void require_llama() const {
    if (opening_.parameters.tensors == nullptr) return;
    const void* loader = qj::find_symbol(opening_.caller_library, "llama_model_load_from_file");
    if (qj::library_base(loader) == qj::library_base(opening_.caller) &&
        opening_.parameters.without_data)
      return;
    throw std::runtime_error(
        fmt::format("ggml lacks the type of {}, and this program would read its bytes itself; give "
                    "it a copy in ggml's "
                    "types, as from `jitbench quantize --format f16`",
                    first_foreign()->name));
  }

  void* open(Plugin& plugin) const {
    std::shared_ptr<const ForeignModel>& model = ForeignModel::loading();
    if (!model || !model->has_part(opening_.path))
      model = std::make_shared<ForeignModel>(opening_.path);
    types_.define_placeholders();
    keep_foreign_tensors_on_cpu(plugin.host, opening_.caller_library);

    // ggml wants each tensor to start where the one before ends.
    std::vector<std::uint8_t> header(
        file_.bytes().begin(),
        file_.bytes().begin() + static_cast<std::ptrdiff_t>(header_.data_start));
    std::vector<Offsets> offsets;
    std::uint64_t end = 0;
    for (const qj::GgufRecord& record : header_.records) {
      const auto [type, bytes] = shown_type(record, *model, plugin);
      const TypeAndOffset shown = {type, end};
      std::memcpy(&header[record.type_position], &shown, sizeof shown);
      const std::uint64_t real = record.room.data() - file_.bytes().data() - header_.data_start;
      offsets.push_back({end, bytes <= record.room.size() ? real : 0});
      end += qj::round_up(bytes, header_.alignment);
    }
    const qj::FileInMemory copy(header, header.size() + end);
    void* result = opening_.open(copy.path().c_str(), opening_.parameters);
    if (result != nullptr) restore_offsets(result, offsets);
    return result;
  }

 private:
  struct Offsets {
    std::uint64_t shown;
    std::uint64_t real;
  };

  bool fits(const qj::GgufRecord& record, const TypeTraits& traits) const {
    const std::uint64_t bytes = bytes_in_blocks(record, traits.block_weights, traits.block_bytes);
    // ggml ignores whatever follows the last tensor.
    return bytes <= record.room.size() &&
           (record.is_last || record.room.size() - bytes < header_.alignment);
  }

  // Forks give the later ids other meanings, which show in the size.
  bool is_foreign(const qj::GgufRecord& record) const {
    if (record.type <= kLastCommonType) return is_placeholder(record.type);
    const TypeTraits* traits = types_.find(record.type);
    return traits == nullptr || !fits(record, *traits);
  }

  std::pair<std::int32_t, std::uint64_t> shown_type(const qj::GgufRecord& record,
                                                    const ForeignModel& model,
                                                    Plugin& plugin) const {
    const TypeTraits* traits = types_.find(record.type);
    if (traits == nullptr && record.type <= kLastCommonType) {
      throw std::runtime_error(fmt::format(
          "tensor {} has type {}, which ggml has retired; get another file of the model",
          record.name, record.type));
    }
    if (traits != nullptr && !is_foreign(record)) {
      const std::uint64_t bytes =
          bytes_in_blocks(record, traits->block_weights, traits->block_bytes);
      if (bytes > record.room.size())
        throw std::runtime_error(
            fmt::format("tensor {} is cut short; download the model again", record.name));
      return {record.type, bytes};
    }
    const Format format = model.format(record.name);
    plugin.types.warn_if_slow(format);
    note_size_in_file(
        record.name, record.experts * record.out * record.in,
        format.packed_size(Order::row_major, {record.out, record.in, record.experts}));
    const Placeholder placeholder = placeholder_for(record.in, format.info().in_multiple);
    return {placeholder.id, bytes_in_blocks(record, placeholder.weights_in_a_byte, 1)};
  }

  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return function_in<Result(Arguments...)>(opening_.ggml, name)(arguments...);
  }

  // ggml keeps each offset right after its tensor, and has no function to set one.
  void restore_offsets(void* result, std::span<const Offsets> offsets) const {
    bool is_known = call<std::size_t>("gguf_get_data_offset", result) == header_.data_start;
    for (std::int64_t index = 0; is_known && index < std::ssize(offsets); ++index) {
      char* stored = call<char*>("gguf_get_tensor_name", result, index) - offsetof(Tensor, name) +
                     sizeof(Tensor);
      is_known = std::memcmp(stored, &offsets[index].shown, sizeof(std::uint64_t)) == 0;
      if (is_known) std::memcpy(stored, &offsets[index].real, sizeof(std::uint64_t));
      is_known &= call<std::size_t>("gguf_get_tensor_offset", result, index) == offsets[index].real;
    }
    if (is_known) return;
    call<void>("gguf_free", result);
    if (void** tensors = opening_.parameters.tensors)
      call<void>("ggml_free", std::exchange(*tensors, nullptr));
    throw std::runtime_error(
        "this quantjit does not know how its ggml reads files; upgrade quantjit");
  }

  const QuantjitOpening& opening_;
  TypeTable types_;
  qj::MappedFile file_;
  qj::GgufHeader header_;
};

}  // namespace

bool open_foreign_file(const QuantjitOpening& opening, Plugin* (*attach)(const QuantjitOpening&),
                       void** result) {
  std::optional<Opener> opener;
  try {
    opener.emplace(opening);
    if (opener->is_first_part()) ForeignModel::end_load();
    if (opener->first_foreign() == nullptr) return false;
  } catch (const std::exception&) {
    // The host says what is wrong with the file, if anything is.
    ForeignModel::end_load();
    return false;
  }
  try {
    opener->require_llama();
    Plugin* plugin = attach(opening);
    if (plugin == nullptr ||
        !plugin->host.has_hooked(qj::find_symbol(opening.ggml, "ggml_backend_tensor_alloc"))) {
      throw std::runtime_error(
          fmt::format("only quantjit can read its tensor {}, and it is not attached; "
                      "mend that, or convert the model with `jitbench quantize`",
                      opener->first_foreign()->name));
    }
    *result = opener->open(*plugin);
  } catch (const std::exception& error) {
    say(fmt::format("cannot load '{}': {}", opening.path, error.what()));
    *result = nullptr;
  }
  return true;
}

void explain_foreign_file(void* ggml, const char* path) {
  try {
    const QuantjitOpening opening = {.path = path, .ggml = ggml};
    const Opener opener(opening);
    if (opener.first_foreign() == nullptr) return;
    say(fmt::format(
        "cannot load '{}': ggml lacks the type of {}, and quantjit can add types only to a program "
        "that `quantjit-run` starts on Linux; convert the model with `jitbench quantize`",
        path, opener.first_foreign()->name));
  } catch (const std::exception&) {
    return;  // the host says what is wrong with the file
  }
}

}  // namespace quantjit::llama
