// Work that runs in two steps, on a context's threads or on a host's. First x is prepared into a
// workspace, and then the outputs are computed from that. Either step can be cut into any number of
// shares, which run in any order and never change a bit of the result.
#pragma once

#include <cstdint>

#include "formats/range.hpp"
#include "runtime/system/scratch.hpp"

namespace qj {

class Operation {
 public:
  virtual std::uint64_t prepared_bytes() const = 0;
  // Equal for operations that can use each other's workspace.
  virtual std::uint64_t signature() const = 0;

  // How many shares of each step suit so many threads.
  virtual std::uint64_t prepare_shares(std::uint64_t threads) const = 0;
  virtual std::uint64_t compute_shares(std::uint64_t threads) const = 0;

  virtual void prepare(std::uint8_t* prepared, Share share) const = 0;
  virtual void compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const = 0;

 protected:
  ~Operation() = default;
};

template <class... Parts>
std::uint64_t signature_of(Parts... parts) {
  std::uint64_t signature = 0;
  ((signature = (signature + static_cast<std::uint64_t>(parts)) * 0x100000001B3), ...);
  return signature;
}

}  // namespace qj
