#include <nlohmann/json.hpp>

#include "io/terminal.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

void print_result_json(const std::vector<Result>& results) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Result& result : results) {
    const Method& method = result.method;
    Json& entry = list.emplace_back();
    entry["engine"] = method.engine;
    entry["version"] = method.version;
    entry["format"] = result.format;
    entry["n"] = result.n;
    entry["k"] = result.k;
    entry["m"] = result.m;
    entry["order"] = method.order;
    entry["isa"] = method.isa;
    entry["act"] = method.activations;
    entry["threads"] = result.threads;
    entry["kernel"] = method.kernel;
    entry["gflops"] = result.gflops();
    entry["weight_gb_per_s"] = result.weight_gb_per_second();
    entry["seconds"] = result.seconds;
    entry["cycled_bytes"] = method.weight_bytes * method.copies;
    if (method.first_use_ms) entry["first_use_ms"] = *method.first_use_ms;
    if (result.vs_best_peer) entry["vs_best_peer"] = *result.vs_best_peer;
    if (result.vs_defaults) entry["vs_defaults"] = *result.vs_defaults;
    if (result.difference) entry["difference"] = *result.difference;
  }
  constexpr bool kAsciiOnly = true;
  print_text(list.dump(2, ' ', kAsciiOnly, Json::error_handler_t::replace) + '\n');
}

}  // namespace jitbench
