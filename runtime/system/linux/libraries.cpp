#include "runtime/system/libraries.hpp"

#include <dlfcn.h>
#include <link.h>
#include "formats/error.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/process.hpp"

namespace qj {
namespace {

void append_to_variable(const char* name, const std::string& entry) {
  const std::string before = environment_variable(name);
  set_variable(name, before.empty() ? entry : before + ":" + entry);
}

}  // namespace

void* load_library(const std::filesystem::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Fault::file, "{}", dlerror());
  return library;
}

void unload_library(void* library) { dlclose(library); }

void* find_symbol(void* library, const char* name) {
  return dlsym(library != nullptr ? library : RTLD_DEFAULT, name);
}

const void* library_base(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

std::filesystem::path library_path(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? std::filesystem::absolute(info.dli_fname) : "";
}

void* keep_library(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

std::size_t symbol_size(const void* address) {
  Dl_info info;
  void* symbol = nullptr;
  dladdr1(address, &info, &symbol, RTLD_DL_SYMENT);
  return symbol != nullptr ? static_cast<const ElfW(Sym)*>(symbol)->st_size : 0;
}

void* load_apart(const std::filesystem::path& path, void* neighbour) {
  Lmid_t link_namespace = LM_ID_NEWLM;
  if (neighbour != nullptr) dlinfo(neighbour, RTLD_DI_LMID, &link_namespace);
  void* library = dlmopen(link_namespace, path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Fault::file, "cannot load {}: {}", path.string(), dlerror());
  return library;
}

void preload(const std::filesystem::path& library) {
  if (library.string().find_first_of(":;") != std::string::npos)
    fail(Fault::file, "'{}' cannot be preloaded; move it to a path without : or ;",
         library.string());
  // LD_PRELOAD is split at spaces too, but LD_LIBRARY_PATH is not.
  const bool has_space = library.string().find(' ') != std::string::npos;
  if (has_space) append_to_variable("LD_LIBRARY_PATH", library.parent_path());
  append_to_variable("LD_PRELOAD", has_space ? library.filename() : library);
}

}  // namespace qj
