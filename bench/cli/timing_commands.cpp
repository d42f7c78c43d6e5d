#include "cli/options.hpp"
#include "commands/commands.hpp"

namespace jitbench {

void add_options(CLI::App& app, BenchOptions& options) {
  comma_list(add_format(app, options.formats))->required();
  comma_list(add_n(app, options.n))->required();
  comma_list(add_k(app, options.k))->required();
  comma_list(add_number(app, "--m", options.m, 1, kLargestSize, "Rows of x"))->required();
  comma_list(add_choice(app, "--order", options.orders, kAllOrders, "Block order (default panel)"));
  comma_list(add_mode(app, options.modes));
  comma_list(add_number(app, "--threads", options.threads, 0, kMostThreads,
                        "Threads (default 1); 0 means all that are allowed"));
  add_isa(app, options.isa);
  add_number(app, "--rounds", options.rounds, 1, kMostRounds, "Rounds to take the median of")
      ->capture_default_str();
  app.add_flag("--in-cache", options.in_cache,
               "Reuse one copy of the weights; otherwise small batches read them from memory");
  repeatable(app.add_option("--peer", options.peers, "Also time a ggml or ik_llama.cpp build"))
      ->type_name("DIR");
  app.add_flag("--json", options.json, "Print a JSON list of results");
  app.footer("--format, --n, --k, --m, --order, --act and --threads take comma lists.");
}

void add_timing_commands(CLI::App& app) {
  add_command<BenchOptions>(app, "bench", "Time products on random weights");
}

}  // namespace jitbench
