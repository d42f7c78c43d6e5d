// Shared libraries, by the handles that the system gives for them.
#pragma once

#include <cstddef>
#include <filesystem>

namespace qj {

// Null if there is none of that name. A null `library` stands for the whole program.
void* find_symbol(void* library, const char* name);

template <class Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(find_symbol(library, name));
}

// Where the library that holds `address` starts; null if none does.
const void* library_base(const void* address);
// Of the exported object at `address`; 0 if there is none.
std::size_t symbol_size(const void* address);

// Loads a library for good, apart from all others but `neighbour` and those beside that.
void* load_apart(const std::filesystem::path& path, void* neighbour = nullptr);

// Has the programs that this process starts, or becomes, load `library` before any other.
void preload(const std::filesystem::path& library);

}  // namespace qj
