#include "speed/report/report.hpp"

#include <map>
#include <set>

#include "io/output_file.hpp"
#include "io/terminal.hpp"
#include "speed/report/charts.hpp"
#include "speed/report/markup.hpp"

namespace jitbench {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<title>quantjit report</title>
<style>
body { font: 16px/1.5 sans-serif; color: #222; background: #fff; max-width: 860px;
       margin: 2em auto; padding: 0 1em; }
svg { width: 100%; height: auto; }
</style>
</head>
<body>
<h1>quantjit report</h1>
)";

std::string describe_machine(const qj_context_info& info, const std::vector<Result>& results) {
  std::set<std::string> engines;
  for (const Result& result : results) {
    if (!result.is_defaults()) engines.insert(result.method.engine + " " + result.method.version);
  }
  std::string text = fmt::format("<p>{}, {}, L1 {} KiB, L2 {} KiB.</p>\n<ul>\n", escaped(info.cpu),
                                 qj_isa_name(info.isa), info.l1_bytes >> 10, info.l2_bytes >> 10);
  for (const std::string& engine : engines) text += fmt::format("<li>{}</li>\n", escaped(engine));
  return text + "</ul>\n";
}

std::string section(const std::vector<Result>& results, Isa isa, std::uint64_t threads) {
  return fmt::format(
      "<h2>{} thread{}</h2>\n<h3>Roofline</h3>\n"
      "<p>The roofs were measured in this run. A multiply-add counts as two operations. Weights "
      "that stay in cache can lie above the memory roof. Point at a mark to see its case.</p>\n{}"
      "<h3>Speed</h3>\n<p>Medians of interleaved rounds. Each case has its own scale.</p>\n{}",
      threads, threads == 1 ? "" : "s", roofline_chart(results, measure_limits(isa, threads)),
      bar_chart(results));
}

}  // namespace

Report::Report(std::filesystem::path path, const std::vector<std::filesystem::path>& inputs)
    : path_(std::move(path)) {
  if (path_.empty()) return;
  const OutputFile discarded(path_, inputs);
}

void Report::write(const std::vector<Result>& results, Isa isa) const {
  if (path_.empty()) return;
  std::map<std::uint64_t, std::vector<Result>> by_threads;
  for (const Result& result : results) by_threads[result.threads].push_back(result);

  const Context context({.isa = isa, .threads = 1});
  std::string page = kHead + describe_machine(context.info(), results);
  for (const auto& [threads, part] : by_threads) {
    page += section(part, static_cast<Isa>(context.info().isa), threads);
  }
  page += "</body>\n</html>\n";
  OutputFile file(path_, {});
  file.write(page);
  file.commit();
}

}  // namespace jitbench
