#include "runtime/ops/context.hpp"

#include <cstdio>
#include <cstring>

#include "dispatch/tuning/profile_file.hpp"
#include "formats/arithmetic.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "runtime/system/environment.hpp"

namespace qj {
namespace {

// No more than a garbage collector keeps when it moves a workspace.
constexpr std::uint64_t kAlignment = 8;
constexpr std::uint64_t kHeaderBytes = kLineBytes;
// Longer batches are prepared and multiplied in parts, which bounds the memory held.
constexpr std::int64_t kRowsAtOnce = 1024;
// A shorter last part would be slow, and might get other kernels, or in `auto` another mode.
constexpr std::int64_t kLeastRest = 512;
// Writing so many weights is worth a thread's while.
constexpr double kLeastFilledWeights = 1 << 14;
constexpr double kMostFillsPerThread = 4;

KernelTable::Log log_if_verbose() {
  if (!switched_on("QUANTJIT_VERBOSE")) return nullptr;
  return [](const std::string& line) { std::fprintf(stderr, "quantjit: %s\n", line.c_str()); };
}

Profile profile_from_environment() {
  const std::string path = environment_variable("QUANTJIT_PROFILE");
  return path.empty() ? Profile{} : load_profile(path, host_cpu());
}

// A header holds the signature, and the prepared bytes follow.
template <class Byte>
Byte* open_workspace(const Operation& operation, std::span<Byte> workspace, Share share) {
  if (share.index >= share.count)
    fail(Fault::argument, "share ith = {} must be below nth = {}", share.index, share.count);
  if (workspace.size() < Context::workspace_size(operation)) {
    fail(Fault::argument,
         "the workspace has {} bytes, but this call needs {}; each format needs one of its own",
         workspace.size(), Context::workspace_size(operation));
  }
  const auto address = reinterpret_cast<std::uint64_t>(workspace.data());
  return workspace.data() + (round_up(address, kAlignment) - address);
}

void sign(std::uint8_t* header, std::uint64_t signature) {
  std::memcpy(header, &signature, sizeof signature);
}

}  // namespace

Context::Context(const ContextOptions& options)
    : table(choose_isa(host_cpu(), options.cap, environment_variable("QUANTJIT_ISA").c_str()),
            options.log ? options.log : log_if_verbose(), drive_on_trial,
            options.profile != nullptr ? *options.profile : profile_from_environment()),
      pool(options.threads, options.nodes != 1 && options.run_team == nullptr),
      nodes_(options.nodes != 0 ? options.nodes : pool.nodes()) {
  pool.borrow(options.run_team);
  const KernelTable::Log& log = table.log();
  if (!log) return;
  if (options.threads == 0 && pool.threads() == 1)
    log(fmt::format("one thread does all the work: {}", pool.threads_reason()));
  pool.on_refusal = [log](std::size_t left) {
    log(fmt::format("the system refused to start some threads, so {} will do the work", left));
  };
}

void Context::run(const Operation& operation) {
  const ScratchPool::Lease prepared(workspaces, operation.prepared_bytes());
  const auto in_shares = [&](std::uint64_t count, const auto& step) {
    if (count == 1) return step(Share());
    pool.run(count, [&](std::size_t index) { step(Share{index, count}); });
  };
  const bool alone = pool.threads() == 1;
  in_shares(alone ? 1 : operation.prepare_shares(pool.threads()),
            [&](Share share) { operation.prepare(prepared.data(), share); });
  in_shares(alone ? 1 : operation.compute_shares(pool.threads()),
            [&](Share share) { operation.compute(prepared.data(), scratch, share); });
}

void Context::multiply(const ProductCall& call) {
  const Product whole(table, call, nodes_);
  // Parts would give experts other batches, and so other bits than on a host's threads.
  if (call.m < kRowsAtOnce + kLeastRest || call.chosen != 0) return run(whole);
  const std::int64_t rows = round_up(kRowsAtOnce, whole.blocking().tile_rows);
  for (std::int64_t first = 0; first < call.m;) {
    ProductCall part = call;
    part.m = call.m - first < rows + kLeastRest ? call.m - first : rows;
    part.x = call.x.from_row(first);
    part.y = call.y.from_row(first);
    run(Product(table, part, nodes_));
    first += part.m;
  }
}

Weights::Filler Context::filler() {
  const auto spread = [this](std::uint64_t experts, const Geometry& geometry,
                             const Weights::Filler::Visit& visit) {
    // As for a row of x that meets each expert.
    std::vector<Batch> batches(experts);
    for (std::int64_t i = 0; i < std::ssize(batches); ++i) batches[i] = {i, {i, i + 1}};
    const auto rows = static_cast<std::int64_t>(geometry.rows);
    const double worthwhile =
        static_cast<double>(experts * rows * geometry.in) / kLeastFilledWeights;
    const auto count = static_cast<std::uint64_t>(
        std::clamp(worthwhile, 1.0, kMostFillsPerThread * static_cast<double>(pool.threads())));
    std::optional<Confinement> at_its_seat;
    if (pool.nodes() > 1) at_its_seat.emplace(pool.callers_node());
    const Blocking blocking;
    pool.run(count, [&](std::size_t index) {
      Partition(blocking, batches, ceil_div<std::int64_t>(rows, kPanelRows), nodes_, {index, count})
          .for_each([&](const Batch& batch, Range /*row*/, Range strips) {
            visit(batch.matrix,
                  {strips.first * kPanelRows, std::min(strips.last * kPanelRows, rows)});
          });
    });
  };
  return {spread, pool.nodes()};
}

std::uint64_t Context::workspace_size(const Operation& operation) {
  return operation.prepared_bytes() + kHeaderBytes + kAlignment;
}

void Context::prepare(const Operation& operation, std::span<std::uint8_t> workspace, Share share) {
  std::uint8_t* start = open_workspace(operation, workspace, share);
  // A share that fails must not leave an earlier call's signature.
  if (share.index == 0) sign(start, ~operation.signature());
  operation.prepare(start + kHeaderBytes, share);
  if (share.index == 0) sign(start, operation.signature());
}

void Context::compute(const Operation& operation, std::span<const std::uint8_t> workspace,
                      Share share) {
  const std::uint8_t* start = open_workspace(operation, workspace, share);
  const std::uint64_t signature = operation.signature();
  if (std::memcmp(start, &signature, sizeof signature) != 0) {
    fail(Fault::argument,
         "the workspace was not prepared for this format, shape and activation mode; "
         "prepare it for this call first");
  }
  operation.compute(start + kHeaderBytes, scratch, share);
}

}  // namespace qj
