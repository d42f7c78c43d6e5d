#include "runtime/ops/context.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "dispatch/switches.hpp"
#include "dispatch/tuning/profile_file.hpp"
#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// No more than a garbage collector keeps when it moves a workspace.
constexpr std::uint64_t kAlignment = 8;
constexpr std::uint64_t kHeaderBytes = kLineBytes;
// Longer batches are prepared and multiplied in parts, which bounds the memory held.
constexpr std::uint64_t kRowsAtOnce = 1024;
// More shares than threads let the fast ones take over from the slow.
constexpr std::uint64_t kSharesPerThread = 4;
// Preparing an activation costs about as much as this many multiplications.
constexpr double kPreparationCost = 16;

KernelTable::Log log_if_verbose() {
  if (!switched_on("QUANTJIT_VERBOSE")) return nullptr;
  return [](const std::string& line) { std::fprintf(stderr, "quantjit: %s\n", line.c_str()); };
}

Profile profile_from_environment() {
  const char* path = std::getenv("QUANTJIT_PROFILE");
  return path == nullptr || *path == '\0' ? Profile{} : load_profile(path, host_cpu());
}

// A header holds the signature, and the activations follow.
template <class Byte>
Byte* open_workspace(const Job& job, std::span<Byte> workspace, std::uint64_t ith,
                     std::uint64_t nth) {
  if (ith >= nth) fail(Fault::argument, "share ith = {} must be below nth = {}", ith, nth);
  if (workspace.size() < Context::workspace_size(job)) {
    fail(Fault::argument,
         "the workspace has {} bytes, but this call needs {}; each format needs one of its own",
         workspace.size(), Context::workspace_size(job));
  }
  const auto address = reinterpret_cast<std::uint64_t>(workspace.data());
  return workspace.data() + (round_up(address, kAlignment) - address);
}

}  // namespace

Context::Context(std::optional<Isa> cap, std::size_t threads, KernelTable::Log log,
                 const Profile* profile)
    : table(choose_isa(host_cpu(), cap, std::getenv("QUANTJIT_ISA")),
            log ? std::move(log) : log_if_verbose(), emit_kernel,
            profile != nullptr ? *profile : profile_from_environment()),
      pool(threads) {}

void Context::multiply(const Job& job) {
  const std::uint64_t m = job.operands().m;
  if (m > kRowsAtOnce + kMaxTileRows) {
    const std::uint64_t rows =
        round_up<std::uint64_t>(ceil_div(m, ceil_div(m, kRowsAtOnce)), job.tuning().tile_rows);
    for (std::uint64_t first = 0; first < m; first += rows) {
      multiply(job.activation_rows(first, std::min(rows, m - first)));
    }
    return;
  }
  const ScratchPool::Lease prepared(prepared_, job.prepared_bytes());
  if (pool.threads() == 1) {
    job.prepare(prepared.data(), 0, 1);
    return job.compute(prepared.data(), scratch_, 0, 1);
  }
  const auto shares_for = [&](double work) -> std::uint64_t {
    const double most = static_cast<double>(kSharesPerThread * pool.threads());
    return std::clamp(work / static_cast<double>(job.tuning().share_work), 1.0, most);
  };
  const auto activations = static_cast<double>(m * job.matrix().stored.in);
  const std::uint64_t preparers = std::min(m, shares_for(kPreparationCost * activations));
  pool.run(preparers, [&](std::size_t ith) { job.prepare(prepared.data(), ith, preparers); });
  const std::uint64_t shares = shares_for(activations * static_cast<double>(job.matrix().rows));
  pool.run(shares, [&](std::size_t ith) { job.compute(prepared.data(), scratch_, ith, shares); });
}

std::uint64_t Context::workspace_size(const Job& job) {
  return job.prepared_bytes() + kHeaderBytes + kAlignment;
}

void Context::prepare(const Job& job, std::span<std::uint8_t> workspace, std::uint64_t ith,
                      std::uint64_t nth) {
  std::uint8_t* start = open_workspace(job, workspace, ith, nth);
  if (ith == 0) {
    const std::uint64_t signature = job.prepared_signature();
    std::memcpy(start, &signature, sizeof signature);
  }
  job.prepare(start + kHeaderBytes, ith, nth);
}

void Context::compute(const Job& job, std::span<const std::uint8_t> workspace, std::uint64_t ith,
                      std::uint64_t nth) {
  const std::uint8_t* start = open_workspace(job, workspace, ith, nth);
  const std::uint64_t signature = job.prepared_signature();
  if (std::memcmp(start, &signature, sizeof signature) != 0) {
    fail(Fault::argument,
         "the workspace was not prepared for this format, in, m and activation mode; "
         "prepare it for this call first");
  }
  job.compute(start + kHeaderBytes, scratch_, ith, nth);
}

}  // namespace qj
