// All that the plug-in prints.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace quantjit::llama {

// Writes a line to stderr, through the hook's function; see attach/messages.c.
void say(std::string_view line) noexcept;
void say_with(void (*printer)(const char* line));

class Report {
 public:
  void count_graph(std::uint64_t products, std::uint64_t attention_nodes);
  void count_checked_group() { ++checked_; }
  bool has_served_nothing() const { return graphs_ != 0 && served_ == 0; }
  void add_time(std::string_view operation, bool is_ours, double seconds);
  void decline(const std::string& tensor, const std::string& reason);
  // Says each line once, however often it comes.
  void warn(std::string_view line) noexcept;
  // "cannot WHAT: CAUSE". Both work when memory has run out.
  void failure(const char* what, const char* cause) noexcept;
  // Under QUANTJIT_VERBOSE, or if nothing was served.
  void summarize();

 private:
  void say_times() const;

  std::atomic<std::uint64_t> graphs_ = 0;
  std::atomic<std::uint64_t> checked_ = 0;
  std::atomic<std::uint64_t> served_ = 0;
  std::atomic<std::uint64_t> attended_ = 0;
  std::mutex mutex_;
  std::array<std::map<std::string_view, double>, 2> times_;  // ggml's, and ours
  std::map<std::string, std::set<std::string>> declined_;    // tensors by reason
  std::array<std::size_t, 256> warned_{};                    // the hashes of the latest lines
  std::size_t warnings_ = 0;
};

}  // namespace quantjit::llama
