// The shared libraries of a ggml or ik_llama.cpp build, loaded at run time.
#pragma once

#include <filesystem>
#include <string>

#include "io/terminal.hpp"

namespace jitbench {

class GgmlLibrary {
 public:
  // Searches `folder` and everything below it. The libraries stay loaded until the process ends,
  // because their threads outlive any call.
  explicit GgmlLibrary(const std::filesystem::path& folder);

  const std::filesystem::path& path() const { return path_; }
  bool has(const char* function) const { return find(function) != nullptr; }

  template <class Signature>
  Signature* function(const char* name) const {
    void* address = find(name);
    if (address == nullptr) fail("{} has no {}; use a newer build", path_.string(), name);
    return reinterpret_cast<Signature*>(address);
  }

  // The arguments must have exactly the types that the function declares; objects are `void*`.
  template <class Returned = void, class... Args>
  Returned call(const char* name, Args... args) const {
    return function<Returned(Args...)>(name)(args...);
  }

 private:
  void* find(const char* function) const;

  std::filesystem::path path_;
  void* handle_ = nullptr;
};

}  // namespace jitbench
