#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace qj {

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
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace qj
