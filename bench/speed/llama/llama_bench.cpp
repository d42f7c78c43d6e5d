#include "speed/llama/llama_bench.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "io/terminal.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/process.hpp"
#include "speed/timing/compare.hpp"

namespace jitbench {
namespace {

constexpr const char* kSamplesOfATest = "3";

bool mentions(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

void extend(Arguments& arguments, const Arguments& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
}

[[noreturn]] void fail_run(const Arguments& command, const qj::ProgramRun& run,
                           std::string_view problem) {
  constexpr std::size_t kShownLines = 8;
  std::vector<std::string> lines;
  std::istringstream errors(run.errors);
  for (std::string line; std::getline(errors, line);) lines.push_back("\n" + line);
  if (lines.size() > kShownLines) lines.erase(lines.begin(), lines.end() - kShownLines);
  fail("`{}` {}{}{}", fmt::join(command, " "), problem,
       lines.empty() ? "" : ". It ended with:", fmt::join(lines, ""));
}

// Object by object, since ik_llama.cpp prints other lines among them.
std::vector<nlohmann::json> results_in(const std::string& output) {
  std::vector<nlohmann::json> results;
  std::istringstream stream(output);
  while (stream >> std::ws && !stream.eof()) {
    if (std::string line; stream.peek() != '{') {
      std::getline(stream, line);
    } else {
      stream >> results.emplace_back();
    }
  }
  return results;
}

// The median of its samples; nothing unless it has exactly one result.
std::optional<double> seconds_a_token(const std::vector<nlohmann::json>& results,
                                      const LlamaTest& test) {
  std::vector<std::vector<double>> found;
  for (const nlohmann::json& result : results) {
    const bool generates = result.at("n_gen") != 0;
    if (generates == test.generates && result.at(generates ? "n_gen" : "n_prompt") == test.tokens)
      found.push_back(result.at("samples_ns").get<std::vector<double>>());
  }
  if (found.size() != 1 || found[0].empty()) return {};
  return 1e-9 * median(found[0]) / test.tokens;
}

std::string find_launcher() {
  const std::filesystem::path beside =
      qj::find_program(qj::own_program().replace_filename("quantjit-run").string());
  const std::filesystem::path found = exists(beside) ? beside : qj::find_program("quantjit-run");
  if (!found.has_parent_path())
    fail("quantjit-run is neither beside jitbench nor on PATH; build or install it");
  return found.string();
}

}  // namespace

LlamaBench::LlamaBench(const std::string& program, const LlamaWorkload& workload,
                       const Arguments& further) {
  qj::set_variable("QUANTJIT_INSTALLED", "0");  // the launcher alone decides which run is served
  // The others repack as they load, and late copies would fall into the first short tests.
  if (qj::environment_variable("QUANTJIT_PREPACK").empty())
    qj::set_variable("QUANTJIT_PREPACK", "early");
  const Arguments question{program, "--help"};
  const qj::ProgramRun answer = qj::run_program(question);
  const std::string help = answer.output + answer.errors;
  if (!mentions(help, "--n-prompt") || !mentions(help, "--n-gen"))
    fail_run(question, answer, "does not print the help of llama-bench; give that program's path");
  for (const char* flag : {"--repack", "-rtr"}) {
    if (mentions(help, fmt::format(" {}", flag))) settings_ = {{flag, "0"}, {flag, "1"}};
  }

  std::vector<std::uint64_t> prompts;
  std::uint64_t generated = 0;
  for (const LlamaTest& test : kLlamaTests) {
    if (test.generates) {
      generated = test.tokens;
    } else {
      prompts.push_back(test.tokens);
    }
  }
  Arguments tests{"-p", fmt::to_string(fmt::join(prompts, ",")), "-n", std::to_string(generated)};
  if (workload.depth > 0 && mentions(help, "--n-depth")) {
    extend(tests, {"-d", std::to_string(workload.depth)});
  } else if (workload.depth > 0) {
    if (!mentions(help, " -gp ")) fail("{} has no option for a depth; leave out --depth", program);
    note(fmt::format("{} can time only generation at a depth", program));
    tests = {"-p", "0", "-n", "0", "-gp", fmt::format("{},{}", workload.depth, generated)};
    times_prompts_ = false;
  }
  command_ = {program, "-m", workload.model.string(), "-t", std::to_string(workload.threads)};
  extend(command_, {"-fa", "1", "-ctk", workload.cache, "-ctv", workload.cache});
  extend(command_, {"-r", kSamplesOfATest, "-o", "json"});
  extend(command_, tests);
  extend(command_, further);
}

LlamaBench LlamaBench::with_plugin() const {
  LlamaBench launched = *this;
  launched.command_.insert(launched.command_.begin(), find_launcher());
  launched.settings_ = {Arguments()};
  launched.has_plugin_ = true;
  return launched;
}

SecondsAToken LlamaBench::measure(const Arguments& setting) const {
  Arguments command = command_;
  extend(command, setting);
  const qj::ProgramRun run = qj::run_program(command);
  if (!run.failure.empty()) fail_run(command, run, run.failure);
  if (mentions(run.errors, "quantjit: attached") != has_plugin_) {
    fail_run(command, run,
             has_plugin_ ? "ran without the plug-in"
                         : "ran with the plug-in; start jitbench without quantjit-run");
  }
  if (mentions(run.errors, "quantjit: served 0 matmuls"))
    fail_run(command, run, "gave the plug-in no product to serve");

  SecondsAToken seconds;
  try {
    const std::vector<nlohmann::json> results = results_in(run.output);
    for (std::size_t test = 0; test < seconds.size(); ++test) {
      if (!times_prompts_ && !kLlamaTests[test].generates) continue;
      seconds[test] = seconds_a_token(results, kLlamaTests[test]);
      if (seconds[test] > 0.0) continue;
      fail_run(command, run,
               fmt::format("did not print one result for '{}'; further arguments must not add "
                           "tests or change the output",
                           kLlamaTests[test].name));
    }
  } catch (const nlohmann::json::exception& error) {
    fail_run(command, run, fmt::format("printed results that cannot be read ({})", error.what()));
  }
  return seconds;
}

}  // namespace jitbench
