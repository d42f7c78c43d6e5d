// An existing build of ggml or ik_llama.cpp, to be timed next to quantjit.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "speed/attention/workload.hpp"
#include "speed/peers/ggml_library.hpp"
#include "speed/peers/ggml_operations.hpp"
#include "speed/timing/contender.hpp"

namespace jitbench {

class Peer {
 public:
  // Loads the build under each folder, and says on stderr what it found.
  static std::vector<Peer> load_all(const std::vector<std::filesystem::path>& folders);

  // Adds the product on plain weights and, where the peer can, on repacked ones. Notes why, if it
  // cannot do either. The contenders must not outlive the peer.
  void add_contenders(const Workload& workload,
                      std::vector<std::unique_ptr<Contender>>& contenders) const;
  // Null, with a note, if it lacks a format.
  std::unique_ptr<Contender> attention(const AttentionWorkload& workload) const;
  const std::string& name() const { return name_; }

 private:
  explicit Peer(const std::filesystem::path& folder);

  bool has_format(const Format& format) const;

  GgmlLibrary ggml_;
  std::string name_;
  std::string version_;
  Isa isa_;
  std::vector<GgmlStorage> repackings_;  // the peer's favourite first
};

}  // namespace jitbench
