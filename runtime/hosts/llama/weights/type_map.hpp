// Which format each of the host's tensor types is.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <quantjit/quantjit.hpp>
#include <variant>

#include "abi/host.hpp"
#include "report.hpp"

namespace quantjit::llama {

class TypeMap {
 public:
  // From what size on a product of weights in place is faster than ggml's.
  struct BreakEven {
    std::int64_t rows = 1;     // of x, for each matrix
    std::int64_t outputs = 1;  // of a matrix
  };
  struct Match {
    std::optional<Format> format;
    std::string problem;  // without a format
    std::int64_t block_weights = 0;
    std::int64_t in_multiple = 0;
    BreakEven break_even{};
  };

  TypeMap(const Host& host, Context context, Activations mode, Report& report)
      : host_(host), context_(std::move(context)), mode_(mode), report_(report) {}

  // Without a format if the tensor's type has none, or its shape does not suit that. It takes no
  // lock once it knows the type.
  const Match& match(const Tensor& tensor);
  // While a model loads, these two also know its foreign tensors.
  std::optional<Format> format_of(const Tensor& tensor);
  std::uint64_t bytes_of(const Tensor& tensor) const;
  // For a format that ggml cannot serve in the plug-in's place.
  void warn_if_slow(const Format& format);

  struct CacheType {
    Format format;
    std::uint64_t block_weights;
    std::uint64_t block_bytes;
  };
  // Throws, with the reason, if the type has no format. It takes no lock once it knows.
  const CacheType& cache_type(int type);

 private:
  const Match& find(int type);
  Match examine(int type);
  Format verified_format(const TypeTraits& traits) const;
  void require_kernels(const Format& format) const;

  const Host& host_;
  Context context_;
  Activations mode_;
  Report& report_;
  std::mutex mutex_;
  std::set<std::uint64_t> tried_formats_;  // by fingerprint
  std::map<int, Match> matches_;
  std::array<std::atomic<const Match*>, 256> known_matches_{};
  std::map<int, std::variant<CacheType, std::string>> cache_types_;  // or the problem
  std::array<std::atomic<const CacheType*>, 256> known_cache_types_{};
};

}  // namespace quantjit::llama
