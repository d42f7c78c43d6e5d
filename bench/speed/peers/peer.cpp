#include "speed/peers/peer.hpp"

#include <fstream>
#include <map>

#include "runtime/system/process.hpp"

namespace jitbench {
namespace {

namespace fs = std::filesystem;

bool is_ik_llama(const GgmlLibrary& ggml) { return ggml.has("iqk_repack_tensor"); }

std::string version_of(const GgmlLibrary& ggml, const fs::path& folder) {
  if (ggml.has("ggml_version")) {
    return fmt::format("{} (commit {})", ggml.call<const char*>("ggml_version"),
                       ggml.call<const char*>("ggml_commit"));
  }
  // ik_llama.cpp's library has no version, but its build folder records the commit.
  std::ifstream config(folder / "llama-config.cmake");
  for (std::string word; config >> word;) {
    if (word == "set(LLAMA_BUILD_COMMIT" && config >> word && word != ")") {
      return fmt::format("(commit {})", word.substr(0, word.find(')')));
    }
  }
  return "(version unknown)";
}

// What the peer was compiled for, in quantjit's words.
Isa isa_of(const GgmlLibrary& ggml) {
  const auto built_with = [&](const char* query) {
    return ggml.has(query) && ggml.call<int>(query) != 0;
  };
  if (built_with("ggml_cpu_has_avx512_vnni")) return Isa::avx512_vnni;
  if (built_with("ggml_cpu_has_avx512")) return Isa::avx512;
  if (built_with("ggml_cpu_has_avx_vnni")) return Isa::avx_vnni;
  return built_with("ggml_cpu_has_avx2") ? Isa::avx2 : Isa::scalar;
}

void* plain_buffer_type(const GgmlLibrary& ggml) {
  return ggml.call<void*>("ggml_backend_cpu_buffer_type");
}

std::vector<GgmlStorage> repackings_of(const GgmlLibrary& ggml) {
  if (is_ik_llama(ggml)) return {{.buffer_type = plain_buffer_type(ggml), .ik_repack = true}};
  if (!ggml.has("ggml_backend_cpu_reg")) return {};
  void* registry = ggml.call<void*>("ggml_backend_cpu_reg");
  void* device = ggml.call<void*>("ggml_backend_reg_dev_get", registry, std::size_t{0});
  const auto extra_buffer_types = reinterpret_cast<void** (*)(void*)>(ggml.call<void*>(
      "ggml_backend_reg_get_proc_address", registry, "ggml_backend_dev_get_extra_bufts"));
  if (extra_buffer_types == nullptr) return {};

  std::vector<GgmlStorage> repackings;
  for (void** type = extra_buffer_types(device); type != nullptr && *type != nullptr; ++type) {
    repackings.push_back({.buffer_type = *type, .device = device});
  }
  return repackings;
}

// ggml cannot be asked how many types it has, and it aborts or reads out of bounds on an id past
// the last. So a child process asks.
bool has_type(const GgmlLibrary& ggml, const qj_format_info& format) {
  if (format.gguf_type < 0) return false;
  const auto block_weights = ggml.function<std::uint64_t(int)>("ggml_blck_size");
  const auto block_bytes = ggml.function<std::uint64_t(int)>("ggml_type_size");
  const auto row_bytes = ggml.function<std::uint64_t(int, std::uint64_t)>("ggml_row_size");
  return qj::holds_in_child([&] {
    return block_weights(format.gguf_type) == format.block_weights &&
           block_bytes(format.gguf_type) == format.block_bytes &&
           row_bytes(format.gguf_type, format.block_weights) ==
               format.row_header_bytes + format.block_bytes;
  });
}

}  // namespace

std::vector<Peer> Peer::load_all(const std::vector<fs::path>& folders) {
  std::vector<Peer> peers;
  std::map<std::string, int> builds_by_name;
  for (const fs::path& folder : folders) {
    Peer peer(folder);
    if (const int build = ++builds_by_name[peer.name_]; build > 1) {
      peer.name_ += fmt::format("#{}", build);
    }
    note(fmt::format("peer {} {}, {}, from {}", peer.name_, peer.version_, name_of(peer.isa_),
                     peer.ggml_.path().string()));
    if (peer.isa_ == Isa::scalar) {
      note(fmt::format(
          "warning: {} has no SIMD code (no AVX2), so beating it means nothing; build it with "
          "-DGGML_NATIVE=ON",
          peer.name_));
    }
    peers.push_back(std::move(peer));
  }
  return peers;
}

Peer::Peer(const fs::path& folder)
    : ggml_(folder),
      name_(is_ik_llama(ggml_) ? "ik_llama.cpp" : "ggml"),
      version_(version_of(ggml_, folder)),
      isa_(isa_of(ggml_)) {
  if (qj_isa_available(static_cast<qj_isa>(isa_)) == 0) {
    fail("{} needs {}, which this CPU lacks; build the peer here", ggml_.path().string(),
         name_of(isa_));
  }
  // ggml would log a line for each copy that it repacks.
  if (ggml_.has("ggml_log_set"))
    ggml_.call(
        "ggml_log_set", +[](int, const char*, void*) {}, nullptr);
  if (ggml_.has("ggml_cpu_init")) ggml_.call("ggml_cpu_init");
  repackings_ = repackings_of(ggml_);
}

bool Peer::has_format(const Format& format) const {
  if (has_type(ggml_, format.info())) return true;
  note(fmt::format("skipping {} for {}: it has no type with that GGUF id and block size", name_,
                   format.name()));
  return false;
}

std::unique_ptr<Contender> Peer::attention(const AttentionWorkload& workload) const {
  return has_format(workload.format) ? ggml_attention(ggml_, workload) : nullptr;
}

void Peer::add_contenders(const Workload& workload,
                          std::vector<std::unique_ptr<Contender>>& contenders) const {
  if (!has_format(workload.weights.format())) return;
  const qj_format_info format = workload.weights.format().info();
  Method method;
  method.engine = name_;
  method.version = version_;
  method.order = name_of(Order::row_major);
  method.isa = name_of(isa_);
  method.activations = format.block_weights > 1 ? name_of(Activations::i8) : "float";
  contenders.push_back(ggml_product(ggml_, workload, {plain_buffer_type(ggml_)}, method));

  method.engine += "-repacked";
  method.order = "repacked";
  for (const GgmlStorage& storage : repackings_) {
    if (auto product = ggml_product(ggml_, workload, storage, method)) {
      contenders.push_back(std::move(product));
      return;
    }
  }
}

}  // namespace jitbench
