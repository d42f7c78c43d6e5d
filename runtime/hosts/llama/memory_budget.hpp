// Panels are private memory. A model that only runs because its file is paged in and out would get
// the process killed if all of it were prepacked.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace quantjit::llama {

class MemoryBudget {
 public:
  MemoryBudget();

  // llama.cpp may ask about a tensor several times, which counts once.
  bool admit(const std::string& tensor, std::uint64_t bytes);

 private:
  std::mutex mutex_;
  std::uint64_t left_;
  std::map<std::string, std::uint64_t> admitted_;
};

}  // namespace quantjit::llama
