#include "launcher/installation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <regex>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "attach/entry.h"
#include "backend/names.hpp"
#include "launcher/programs.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/libraries.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/process.hpp"

namespace quantjit::llama {
namespace {

namespace fs = std::filesystem;

// A service may run as another user, whatever the installer's umask.
constexpr fs::perms kOpenToAll{0755};

struct Part {
  fs::path source;
  fs::path target;
};

// The back end is the last, since ggml finds the rest by it.
std::vector<Part> parts_for(const fs::path& folder) {
  const fs::path plugin = own_file(QUANTJIT_PLUGIN_FILE);
  std::vector<Part> parts = {{plugin, folder / kInstalledFolder / QUANTJIT_PLUGIN_FILE}};
  // There is none in a static build.
  if (const void* function = qj::find_symbol(qj::load_library(plugin), "qj_version"))
    parts.push_back(
        {qj::library_path(function), folder / kInstalledFolder / QUANTJIT_LIBRARY_FILE});
  parts.push_back({own_file(QUANTJIT_BACKEND_FILE), folder / kInstalledBackend});
  return parts;
}

bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

// Changes to a host's folder, which are undone unless they are kept. Files are only renamed, and
// never written over, since a program may be running from them.
class Changes {
 public:
  explicit Changes(const fs::path& folder)
      : lock_(qj::lock_folder(folder)), own_(folder / kInstalledFolder) {
    for (const auto& [path, type] : {std::pair(own_, fs::file_type::directory),
                                     {folder / kInstalledBackend, fs::file_type::regular}}) {
      if (is_there(path) && fs::symlink_status(path).type() != type)
        throw std::runtime_error(fmt::format("'{}' is not quantjit's; move it", path.string()));
    }
    if (fs::create_directory(own_)) fs::permissions(own_, kOpenToAll);
    files_before_ = own_files();
    if (is_there(folder / kInstalledBackend))
      files_before_.insert(files_before_.begin(), folder / kInstalledBackend);
  }
  Changes(const Changes&) = delete;
  Changes& operator=(const Changes&) = delete;
  ~Changes() {
    std::error_code ignored;
    for (; !moves_.empty(); moves_.pop_back())
      fs::rename(moves_.back().second, moves_.back().first, ignored);
    for (const fs::path& copy : copies_) fs::remove(copy, ignored);
    fs::remove(own_, ignored);  // if it is empty
  }

  void take_out_earlier_files() {
    for (const fs::path& file : files_before_) move(file, discards_.emplace_back(spare_name()));
  }

  void add(const Part& part) {
    const fs::path& copy = copies_.emplace_back(spare_name());
    fs::copy_file(part.source, copy);
    fs::permissions(copy, kOpenToAll);
    move(copy, part.target);
  }

  // Returns whether all earlier files are gone. Windows keeps those that a program has loaded.
  bool keep() {
    moves_.clear();
    std::error_code ignored;
    for (const fs::path& file : discards_) fs::remove(file, ignored);
    return std::ranges::none_of(discards_, is_there);
  }

 private:
  std::vector<fs::path> own_files() const {
    // The libraries of any version, and spares that were left.
    const std::regex own_name(R"((lib)?quantjit(-[a-z]+)?\.(dll|so[.0-9]*)|quantjit-[0-9]+\.tmp)");
    std::vector<fs::path> files;
    for (const fs::directory_entry& entry : fs::directory_iterator(own_)) {
      if (entry.is_regular_file() && std::regex_match(entry.path().filename().string(), own_name))
        files.push_back(entry.path());
    }
    return files;
  }

  fs::path spare_name() {
    fs::path name;
    while (name.empty() || is_there(name)) name = own_ / fmt::format("quantjit-{}.tmp", ++spares_);
    return name;
  }

  void move(const fs::path& from, const fs::path& to) {
    qj::rename_file(from, to);
    moves_.emplace_back(from, to);
  }

  qj::Guard lock_;
  fs::path own_;
  std::vector<fs::path> files_before_;
  std::vector<std::pair<fs::path, fs::path>> moves_;
  std::vector<fs::path> copies_;
  std::vector<fs::path> discards_;
  int spares_ = 0;
};

template <class Body>
void change(const fs::path& folder, const Body& body) {
  try {
    Changes changes(folder);
    body(changes);
  } catch (const std::system_error& error) {
    const bool is_denied = error.code() == std::errc::permission_denied ||
                           error.code() == std::errc::operation_not_permitted;
    throw std::runtime_error(fmt::format(
        "cannot change '{}': {}; {}", folder.string(), error.code().message(),
        is_denied ? "run this as the folder's owner or an administrator, or start the program with "
                    "quantjit-run"
                  : "mend that, or start the program with quantjit-run"));
  }
}

fs::path existing_folder(const fs::path& folder) {
  if (fs::is_directory(folder)) return qj::resolved(folder);
  throw std::runtime_error(
      fmt::format("'{}' is no folder; `quantjit-run --check PROGRAM` names the one of a program",
                  folder.string()));
}

bool has_cpu_backend(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(qj::list_folder(folder, ignored), is_stock_cpu_backend);
}

// Ollama keeps them in lib/ollama, and LM Studio in a folder for each of its runtimes.
std::string hosts_below(const fs::path& folder) {
  constexpr int kDeepest = 2;
  std::string list;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder,
                                              fs::directory_options::skip_permission_denied);
       !error && entry != end(entry); entry.increment(error)) {
    if (entry.depth() == kDeepest) entry.disable_recursion_pending();
    if (has_cpu_backend(*entry)) list += "\n  " + entry->path().string();
  }
  return list;
}

// Debian keeps its programs apart from their back ends.
fs::path program_of(const fs::path& folder) {
  constexpr std::array kNames = {"llama-server", "llama-cli", "llama-completion", "llama-bench",
                                 "whisper-cli"};
  for (const char* name : kNames) {
    if (fs::exists(program_file(folder / name))) return program_file(folder / name);
  }
  if (!has_cpu_backend(folder)) {
    const std::string others = hosts_below(folder);
    throw std::runtime_error(
        fmt::format("'{}' holds no llama.cpp; {}{}", folder.string(),
                    others.empty() ? "`quantjit-run --check PROGRAM` names the folder of a program"
                                   : "these folders in it do:",
                    others));
  }
  for (const char* name : kNames) {
    if (qj::find_program(name).has_parent_path()) return qj::find_program(name);
  }
  throw std::runtime_error(fmt::format(
      "no llama-server is in '{0}' or on PATH, to try the plug-in with; name a program, "
      "as in `quantjit-run --install {1} PROGRAM`",
      folder.string(), qj::for_shell(folder.string())));
}

std::string install_command(const fs::path& folder) {
  return fmt::format("`quantjit-run --install {}`", qj::for_shell(folder.string()));
}

bool is_current(const Part& part) {
  return fs::exists(part.target) &&
         qj::MappedFile(part.source).text() == qj::MappedFile(part.target).text();
}

}  // namespace

void install(const fs::path& given, Command command) {
  const fs::path folder = existing_folder(given);
  if (command.empty()) command = {program_of(folder).string()};
  const std::vector<Part> parts = parts_for(folder);
  change(folder, [&](Changes& changes) {
    changes.take_out_earlier_files();
    for (const Part& part : parts) changes.add(part);
    Trial trial = try_program(command);
    if (trial.problem.empty() && !(trial.is_installed && are_same(trial.folder, folder))) {
      trial.problem =
          are_same(trial.folder, folder)
              ? "it passes over the plug-in there; start it with quantjit-run"
              : "it takes its back ends from elsewhere; run " + install_command(trial.folder);
    }
    if (!trial.problem.empty()) {
      throw std::runtime_error(fmt::format("changed nothing: {} would not be served, because {}",
                                           trial.program, trial.problem));
    }
    changes.keep();
    fmt::print(
        "Installed quantjit " QUANTJIT_VERSION
        " in {}.\n"
        "{} attached {}.\n"
        "Programs are served from their next start. `quantjit-run --remove {}` undoes this.\n",
        folder.string(), trial.program, trial.attachment, qj::for_shell(folder.string()));
  });
}

void uninstall(const fs::path& given) {
  const fs::path folder = existing_folder(given);
  if (!is_there(folder / kInstalledBackend) && !is_there(folder / kInstalledFolder))
    return fmt::print("quantjit is not installed in {}.\n", folder.string());
  change(folder, [&](Changes& changes) {
    changes.take_out_earlier_files();
    if (changes.keep()) return fmt::print("Removed quantjit from {}.\n", folder.string());
    throw std::runtime_error(fmt::format(
        "no program will load the plug-in from now on, but one still holds its files in '{}'; "
        "end that, and run this again",
        (folder / kInstalledFolder).string()));
  });
}

bool check(const Command& command) {
  const bool is_off = qj::environment_variable(QUANTJIT_INSTALLED_VARIABLE) == "0";
  Trial trial = try_program(command);
  if (trial.problem.empty() && !trial.is_installed) {
    trial.problem =
        fmt::format("the plug-in is not installed; run {}, or start it with quantjit-run",
                    install_command(trial.folder));
  }
  if (trial.problem.empty() && is_off) trial.problem = QUANTJIT_INSTALLED_VARIABLE " is 0";
  if (trial.problem.empty()) {
    fmt::print("{} would be served, by the plug-in in {}.\nIt attached {}.\n", trial.program,
               trial.folder.string(), trial.attachment);
  } else {
    fmt::print("{} would not be served, because {}\n", trial.program, trial.problem);
  }
  if (trial.is_installed && !std::ranges::all_of(parts_for(trial.folder), is_current)) {
    fmt::print("The installed plug-in is not this quantjit's; {} replaces it.\n",
               install_command(trial.folder));
  }
  return trial.problem.empty();
}

}  // namespace quantjit::llama
