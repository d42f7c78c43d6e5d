// Which format each of the host's tensor types is.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <quantjit/quantjit.hpp>

#include "host.hpp"
#include "report.hpp"

namespace quantjit::llama {

class TypeMap {
 public:
  struct Match {
    std::optional<Format> format;
    std::string problem;  // without a format
  };

  TypeMap(const Host& host, Context context, Activations mode, Report& report)
      : host_(host), context_(std::move(context)), mode_(mode), report_(report) {}

  // Without a format if the tensor's type has none, or its shape does not suit that.
  Match match(const Tensor& tensor);

 private:
  const Match& find(int type);
  Format verified_format(const TypeTraits& traits) const;

  const Host& host_;
  Context context_;
  Activations mode_;
  Report& report_;
  std::mutex mutex_;
  std::map<int, Match> matches_;
};

}  // namespace quantjit::llama
