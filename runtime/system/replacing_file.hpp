#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include "runtime/system/signals.hpp"

namespace qj {

// A file that replaces `path` whole on commit(), and otherwise leaves no trace, however the process
// ends. What cannot be replaced, such as a pipe, is written straight. Throws std::system_error.
class ReplacingFile {
 public:
  // While the file has a temporary name, a library has signals wait, and a program catches them.
  enum class Signals { wait, are_caught };

  // No other writer may use `temporary_name` in that folder meanwhile.
  ReplacingFile(const std::filesystem::path& path, const std::string& temporary_name,
                Signals signals);

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  void claim_name();

  std::filesystem::path target_;  // behind its symbolic links; empty when writing straight
  std::filesystem::path temporary_;
  Signals signals_;
  Guard name_;  // null while the file has none
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace qj
