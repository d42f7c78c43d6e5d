#include "cli/commands/commands.hpp"
#include "cli/options.hpp"

namespace jitbench {
namespace {

constexpr std::uint64_t kLongestBudget = 24 * 60 * 60;
constexpr std::uint64_t kLargestCount = 1 << 20;

template <class Target>
CLI::Option* add_count(CLI::App& app, const char* flag, Target& target, const char* help) {
  return add_number(app, flag, target, 1, kLargestCount, help)->capture_default_str();
}

void add_orders(CLI::App& app, std::vector<Order>& orders) {
  comma_list(add_choice(app, "--order", orders, kAllOrders, "Block order (default panel)"));
}

void add_peers(CLI::App& app, std::vector<std::filesystem::path>& peers) {
  repeatable(app.add_option("--peer", peers, "Also time a ggml or ik_llama.cpp build"))
      ->type_name("DIR");
}

void add_rounds(CLI::App& app, int& rounds) {
  add_number(app, "--rounds", rounds, 1, kMostRounds, "Rounds to take the median of")
      ->capture_default_str();
}

void add_report(CLI::App& app, std::filesystem::path& report) {
  app.add_option("--report", report, "Write a page with a roofline and bars")
      ->type_name("FILE.html");
}

// What `bench` and its preset have in common.
void add_product_options(CLI::App& app, BenchOptions& options) {
  comma_list(add_format(app, options.formats));
  comma_list(add_n(app, options.n));
  comma_list(add_k(app, options.k));
  comma_list(add_number(app, "--m", options.m, 1, kLargestSize, "Rows of x"));
  add_orders(app, options.orders);
  comma_list(add_choice(app, "--act", options.modes, kAllModes,
                        ("Activations (default " + name_of(options.modes[0]) + ")").c_str()));
  comma_list(add_number(app, "--threads", options.threads, 0, kMostThreads,
                        "Threads; 0 means all that are allowed"))
      ->capture_default_str();
  add_isa(app, options.isa);
  add_rounds(app, options.rounds);
  app.add_flag("--in-cache", options.in_cache,
               "Reuse one copy of the weights; otherwise small batches read them from memory");
  add_peers(app, options.peers);
  add_report(app, options.report);
  app.add_option("--chart", options.chart, "Write the bars alone")->type_name("FILE.svg");
  app.add_flag("--json", options.json, "Print a JSON list of results");
  app.footer("--format, --n, --k, --m, --order, --act and --threads take comma lists.");
}

}  // namespace

void add_options(CLI::App& app, BenchOptions& options) {
  add_product_options(app, options);
  for (const char* flag : {"--format", "--n", "--k", "--m"}) app.get_option(flag)->required();
}

void add_options(CLI::App& app, TargetsOptions& options) {
  add_product_options(app, options);
  for (const char* flag : {"--n", "--k", "--m"}) app.get_option(flag)->capture_default_str();
  app.footer(app.get_footer() + " --n and --k pair up into shapes.");
}

void add_options(CLI::App& app, AttentionOptions& options) {
  AttentionShape& shape = options.shape;
  comma_list(add_format(app, options.formats))->capture_default_str();
  comma_list(add_count(app, "--tokens", options.tokens, "Queries, at the last positions"));
  add_count(app, "--positions", shape.positions, "Positions in the cache");
  add_count(app, "--heads", shape.heads, "Heads of q");
  add_count(app, "--cache-heads", shape.cache_heads, "Heads of K and V");
  add_count(app, "--width", shape.width, "Width of a head");
  add_number(app, "--latent-width", shape.latent_width, 1, kLargestCount,
             "Take V from the start of each row of K, as MLA does");
  add_mode(app, options.mode);
  add_context(app, options.context);
  add_rounds(app, options.rounds);
  add_peers(app, options.peers);
  app.footer("--format and --tokens take comma lists.");
}

void add_options(CLI::App& app, ExpertsOptions& options) {
  comma_list(add_format(app, options.formats))->capture_default_str();
  comma_list(add_count(app, "--tokens", options.tokens, "Rows of x"));
  add_count(app, "--experts", options.shape.experts, "Matrices");
  add_count(app, "--chosen", options.chosen, "Experts for each token");
  add_n(app, options.shape.out)->capture_default_str();
  add_k(app, options.shape.in)->capture_default_str();
  add_mode(app, options.mode);
  add_context(app, options.context);
  add_rounds(app, options.rounds);
  app.footer("--format and --tokens take comma lists.");
}

void add_options(CLI::App& app, CompareOptions& options) {
  LlamaWorkload& workload = options.workload;
  const auto add_arguments = [&](const char* flag, Arguments& arguments, const char* help) {
    return repeatable(app.add_option(flag, arguments, help))->delimiter(' ')->type_name("'A B'");
  };
  app.add_option("models", options.models, "GGUF files, to be timed in turn")
      ->required()
      ->type_name("MODEL.gguf");
  app.add_option("--llama-bench", options.llama_bench, "To run with and without the plug-in")
      ->required()
      ->type_name("PATH");
  add_arguments("--args", options.arguments, "Further arguments for it");
  CLI::Option* peer =
      app.add_option("--peer", options.peer, "Another llama-bench, such as ik_llama.cpp's")
          ->type_name("PATH");
  add_arguments("--peer-args", options.peer_arguments, "Further arguments for that")->needs(peer);
  add_number(app, "--depth", workload.depth, 0, kLargestCount, "Tokens in the cache before a test")
      ->capture_default_str();
  app.add_option("--cache", workload.cache, "The type of K and V")
      ->type_name("TYPE")
      ->capture_default_str();
  add_threads(app, workload.threads);
  add_rounds(app, options.rounds);
  app.add_option("--chart", options.chart, "Write the speeds as bars")->type_name("FILE.svg");
  app.add_flag("--json", options.json, "Print the results as JSON");
}

void add_options(CLI::App& app, TuneOptions& options) {
  add_model(app, options.model);
  add_number(app, "--budget", options.budget_seconds, 0, kLongestBudget,
             "Time for the search; 0 only shows the profile")
      ->type_name("SECONDS")
      ->capture_default_str();
  app.add_option("--profile", options.profile,
                 "The file to improve (default quantjit-profile.toml)")
      ->envname("QUANTJIT_PROFILE")
      ->type_name("FILE");
  comma_list(add_format(app, options.formats));
  comma_list(add_format(app, options.caches, "--cache"))
      ->description("Tune attention over a cache of this format");
  add_orders(app, options.orders);
  comma_list(
      add_choice(app, "--act", options.modes, kAllModes, "Activations (default i8,auto,f32)"));
  add_context(app, options.context);
  add_peers(app, options.peers);
  add_report(app, options.report);
  app.footer("--format, --cache, --order and --act take comma lists.");
}

void add_timing_commands(CLI::App& app) {
  add_command<BenchOptions>(app, "bench", "Time products on random weights");
  add_command<TargetsOptions>(app, "targets",
                              "Run bench on every format, in the shapes of a layer");
  add_command<AttentionOptions>(app, "attention", "Time attention over a packed cache");
  add_command<ExpertsOptions>(app, "experts", "Time a mixture of experts against a dense product");
  add_command<CompareOptions>(app, "compare",
                              "Time a model in llama-bench, with and without the plug-in");
  add_command<TuneOptions>(app, "tune", "Search for this CPU's best settings, and save them");
}

}  // namespace jitbench
