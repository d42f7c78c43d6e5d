#include <quantjit/attention.hpp>

#include <algorithm>

#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/table.hpp"
#include "speed/peers/peer.hpp"
#include "speed/timing/compare.hpp"
#include "speed/timing/limits.hpp"

namespace jitbench {
namespace {

// Peers round q, and some sum in 16 bits.
constexpr double kMostAttentionDifference = 0.05;

// Quantizes one token's keys and values.
std::function<void()> appending(const AttentionWorkload& workload) {
  const AttentionShape& shape = workload.shape;
  const std::uint64_t heads = (shape.latent_width != 0 ? 1 : 2) * shape.cache_heads;
  return [cache =
              quantjit::Cache{
                  .format = workload.format, .positions = 1, .heads = heads, .width = shape.width},
          values = random_activations(heads, shape.width),
          bytes = std::vector<std::byte>(heads * workload.row_bytes)]() mutable {
    cache.bytes = bytes;
    cache.store(0, values);
  };
}

// One race for all formats, so that they can be compared with each other too.
class AttentionRace {
 public:
  AttentionRace(const AttentionOptions& options, const Context& context,
                const std::vector<Peer>& peers, std::uint64_t tokens) {
    const std::vector<Format> formats = find_formats(options.formats);
    entries_.reserve(formats.size());
    for (const Format& format : formats) {
      Entry& entry =
          entries_.emplace_back(Entry{{format, options.shape, tokens, context.info().threads}});
      entry.ours = add(quantjit_attention(entry.workload, context, options.mode));
      const Contender& ours = *contenders_.back();
      entry.append = calls_.size();
      calls_.push_back(appending(entry.workload));
      for (const Peer& peer : peers) {
        std::unique_ptr<Contender> rival = peer.attention(entry.workload);
        entry.theirs.push_back(rival ? std::optional(add(std::move(rival))) : std::nullopt);
        const double difference =
            relative_rms_difference(contenders_.back()->output(), ours.output());
        if (!entry.theirs.back() || difference <= kMostAttentionDifference) continue;
        fail("{} differs from quantjit by {:.3g} of the result, for {} at {} tokens", peer.name(),
             difference, format.name(), tokens);
      }
    }
  }

  void run(int rounds, std::vector<Row>& rows) const {
    const std::vector<Timing> timings = compare(calls_, rounds);
    for (const auto& [workload, ours, append, theirs] : entries_) {
      const double seconds = timings[ours].median_seconds();
      Row& row = rows.emplace_back(
          Row{workload.format.name(), std::to_string(workload.tokens),
              fmt::format("{:.3f}", 1e3 * seconds),
              fmt::format("{:.1f}", 1e-9 * workload.operations() / seconds),
              fmt::format("{:.1f}", 1e-9 * workload.cache.size() / seconds),
              fmt::format("{:.2f}", timings[ours].speedup_over(timings[entries_[0].ours])),
              fmt::format("{:.1f}", 1e6 * timings[append].median_seconds())});
      for (const std::optional<std::size_t>& rival : theirs)
        row.push_back(rival ? fmt::format("{:.2f}", timings[ours].speedup_over(timings[*rival]))
                            : "");
    }
  }

 private:
  // With the places of its contenders among the calls.
  struct Entry {
    AttentionWorkload workload;
    std::size_t ours = 0;
    std::size_t append = 0;
    std::vector<std::optional<std::size_t>> theirs;
  };

  std::size_t add(std::unique_ptr<Contender> contender) {
    calls_.emplace_back([&own = *contenders_.emplace_back(std::move(contender))] { own.run(); });
    calls_.back()();  // for its output
    return calls_.size() - 1;
  }

  std::vector<Entry> entries_;
  std::vector<std::unique_ptr<Contender>> contenders_;
  std::vector<std::function<void()>> calls_;
};

}  // namespace

void run(const AttentionOptions& options) {
  const AttentionShape& shape = options.shape;
  if (std::ranges::max(options.tokens) > shape.positions)
    fail("the tokens are among the {} positions; give fewer --tokens", shape.positions);
  if (shape.latent_width > shape.width) fail("--latent-width is a part of --width; give less");
  const Context context(options.context);
  note_profile_problems(context.info());
  const std::vector<Peer> peers = Peer::load_all(options.peers);

  std::vector<Row> rows;
  Progress progress("timing attention", options.tokens.size());
  for (const std::uint64_t tokens : options.tokens) {
    AttentionRace(options, context, peers, tokens).run(options.rounds, rows);
    progress.advance();
  }
  std::vector<Column> columns = {{"cache"},          {"tokens", true}, {"ms", true},
                                 {"GFLOP/s", true},  {"GB/s", true},   {"x " + rows[0][0], true},
                                 {"append us", true}};
  for (const Peer& peer : peers) columns.push_back({"x " + peer.name(), true});
  print_table(columns, rows);
  const qj_context_info info = context.info();
  const Limits limits = measure_limits(static_cast<Isa>(info.isa), info.threads);
  print_line(
      fmt::format("On {} threads, this machine reads {:.1f} GB/s and peaks at {:.0f} GFLOP/s.",
                  info.threads, limits.read_gb_per_second, limits.fma_gflops));
  if (info.fallback != nullptr) note(info.fallback);
}

}  // namespace jitbench
