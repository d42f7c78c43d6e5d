#pragma once

#include "support/helpers.hpp"

namespace test {

// Both steps of a call as a host would run them, but one share after another, and the last first.
template <class Call>
void run_in_shares(const Context& context, const Call& call, std::uint64_t nth) {
  Bytes workspace(context.workspace_size(call), std::byte{0xA5});
  for (std::uint64_t ith = nth; ith-- > 0;) context.prepare(call, workspace, ith, nth);
  for (std::uint64_t ith = nth; ith-- > 0;) context.compute(call, workspace, ith, nth);
}

}  // namespace test
