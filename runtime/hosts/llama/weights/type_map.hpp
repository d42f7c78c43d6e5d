// Which format each of the host's tensor types is.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <quantjit/quantjit.hpp>
#include <variant>

#include "abi/host.hpp"
#include "report.hpp"
#include "settings.hpp"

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

  TypeMap(const Host& host, Context context, const Settings& settings, Report& report)
      : host_(host),
        context_(std::move(context)),
        mode_(settings.mode),
        fuses_(settings.fuses),
        report_(report) {}

  // Without a format if the tensor's type has none, or its shape does not suit that.
  const Match& match(const Tensor& tensor);
  // While a model loads, these two also know its foreign tensors.
  std::optional<Format> format_of(const Tensor& tensor);
  std::uint64_t bytes_of(const Tensor& tensor) const;
  // For a format that ggml cannot serve in the plug-in's place.
  void warn_if_slow(const Format& format);
  // Whether a prompt would be multiplied on AMX's tiles. Asking runs the race for them.
  bool runs_on_amx(const Format& format) const;

  struct CacheType {
    Format format;
    std::uint64_t block_weights;
    std::uint64_t block_bytes;
  };
  // Throws, with the reason, if the type has no format.
  const CacheType& cache_type(int type);

 private:
  // An answer for each type, found at the first question. Later ones take no lock.
  template <class Answer>
  class Memo {
   public:
    template <class Find>
    const Answer& get(int type, const Find& find) {
      std::atomic<const Answer*>& known = known_.at(type);
      if (const Answer* answer = known.load(std::memory_order_acquire)) return *answer;
      const std::scoped_lock lock(mutex_);
      if (known == nullptr) known = &answers_.emplace_back(find());
      return *known;
    }

   private:
    std::mutex mutex_;
    std::list<Answer> answers_;
    std::array<std::atomic<const Answer*>, 256> known_{};
  };
  using CacheTypeOrProblem = std::variant<CacheType, std::string>;

  Match examine(int type);
  CacheTypeOrProblem examine_for_cache(int type) const;
  Format verified_format(const TypeTraits& traits) const;
  void require_kernels(const Format& format) const;

  const Host& host_;
  Context context_;
  Activations mode_;
  bool fuses_;
  Report& report_;
  std::mutex mutex_;
  std::set<std::uint64_t> tried_formats_;  // by fingerprint
  Memo<Match> matches_;
  Memo<CacheTypeOrProblem> cache_types_;
};

}  // namespace quantjit::llama
