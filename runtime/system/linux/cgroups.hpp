#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace qj {

// The group that is mounted at `folder`. A container may see only its own part of the tree.
inline std::filesystem::path mounted_cgroup(const std::filesystem::path& folder,
                                            const std::filesystem::path& root) {
  std::filesystem::path group = "/";
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped;
    std::string source;
    std::filesystem::path target;
    std::istringstream(line) >> skipped >> skipped >> skipped >> source >> target;
    if (target.relative_path() / "" == folder / "") group = source;
  }
  return group;
}

// The folders of this process's cgroup and of its ancestors, all of whose limits hold. That is in
// version 2, and in version 1 for `controller`. /proc and /sys lie under `root`.
inline std::vector<std::filesystem::path> cgroup_folders(const std::string& controller,
                                                         const std::filesystem::path& root = "/") {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    const auto top = std::filesystem::path("sys/fs/cgroup") / controllers;
    folders.push_back(root / top);
    for (const auto& part :
         std::filesystem::path(path).lexically_relative(mounted_cgroup(top, root))) {
      // The group is the mounted one, or lies outside it.
      if (part == "." || part == "..") break;
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace qj
