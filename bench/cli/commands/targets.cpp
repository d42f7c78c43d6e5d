#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands/commands.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"
#include "io/terminal.hpp"
#include "speed/targets/headline_chart.hpp"
#include "speed/targets/scoreboard.hpp"
#include "speed/targets/survey.hpp"

namespace jitbench {

void run(const TargetsOptions& options) {
  const Context context;
  const qj_context_info machine = context.info();
  if (machine.isa == QJ_ISA_SCALAR)
    fail("the targets need emitted kernels: {}", machine.isa_reason);
  if (options.n.size() != options.k.size())
    fail("--n and --k pair up into shapes; give as many of each");
  const std::vector<Format> formats =
      find_formats(options.formats.empty() ? Format::names() : options.formats);
  std::optional<OutputFile> chart;
  if (!options.chart.empty())
    chart.emplace(options.chart, std::vector<std::filesystem::path>(options.formats.begin(),
                                                                    options.formats.end()));

  std::vector<Peer> peers = Peer::load_all(options.peers);
  std::vector<std::string> peer_names;
  peer_names.reserve(peers.size());
  for (const Peer& peer : peers) peer_names.push_back(peer.title());
  std::vector<std::string> shapes;
  for (std::size_t i = 0; i < options.n.size(); ++i) {
    for (const Format& format : formats)
      format.packed_size(Order::panel, {options.n[i], options.k[i]});
    shapes.push_back(fmt::format("{}x{}", options.n[i], options.k[i]));
  }

  Survey survey(std::move(peers), options.rounds);
  Progress progress("measuring cases", formats.size() * shapes.size() * options.threads.size());
  for (const Format& format : formats) {
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      for (const std::uint64_t threads : options.threads) {
        survey.measure_large(format, {options.n[i], options.k[i]}, threads);
        progress.advance();
      }
    }
    survey.measure_small(format);
  }

  const std::string caption = fmt::format(
      "{}, {}; N x K: {}; threads: {}; peers: {}", machine.cpu, qj_isa_name(machine.isa),
      fmt::join(shapes, ", "), fmt::join(options.threads, ", "), fmt::join(peer_names, ", "));
  print_line(caption);
  print_line();
  print_targets(survey.samples());
  print_line();
  print_formats(survey.samples());
  if (chart) {
    chart->write(headline_chart(survey.samples(), caption));
    chart->commit();
  }
  require_agreement(survey.disagreements());
}

}  // namespace jitbench
