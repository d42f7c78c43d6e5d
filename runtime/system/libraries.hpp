// Shared libraries, by the handles that the system gives for them.
#pragma once

#include <cstddef>
#include <filesystem>

namespace qj {

// Throws, with the cause. A library stays until it is unloaded as often as it was loaded.
void* load_library(const std::filesystem::path& path);
void unload_library(void* library);

// Looks in `library` and in those that it needs; a null one stands for the whole program. Null if
// there is none of that name.
void* find_symbol(void* library, const char* name);

template <class Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(find_symbol(library, name));
}

// Where the library that holds `address` starts; null if none does.
const void* library_base(const void* address);
// Its file; empty if there is none.
std::filesystem::path library_path(const void* address);
// Its handle, which stays valid for good; null if there is none.
void* keep_library(const void* address);
// Of the exported object at `address`; 0 if there is none.
std::size_t symbol_size(const void* address);

// Loads a library for good, apart from all others but `neighbour` and those beside that.
void* load_apart(const std::filesystem::path& path, void* neighbour = nullptr);

// Has the programs that this process starts, or becomes, load `library` before any other.
void preload(const std::filesystem::path& library);

}  // namespace qj
