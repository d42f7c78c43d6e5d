#include "runtime/system/libraries.hpp"

#include <algorithm>
#include <vector>

#include "formats/error.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/windows/win32.hpp"
// It must follow windows.h.
#include <psapi.h>

namespace qj {
namespace {

// In the order of loading.
std::vector<HMODULE> loaded_modules() {
  std::vector<HMODULE> modules;
  DWORD bytes = 0;
  do {
    modules.resize(bytes / sizeof(HMODULE));
    EnumProcessModules(GetCurrentProcess(), modules.data(), bytes, &bytes);
  } while (bytes > modules.size() * sizeof(HMODULE));
  return modules;
}

// A module's handle is the address of its image.
template <class Part>
const Part* part_of(HMODULE module, std::size_t offset) {
  return reinterpret_cast<const Part*>(reinterpret_cast<const std::byte*>(module) + offset);
}

std::vector<HMODULE> imported_by(HMODULE module) {
  const auto* headers =
      part_of<IMAGE_NT_HEADERS>(module, part_of<IMAGE_DOS_HEADER>(module, 0)->e_lfanew);
  const IMAGE_DATA_DIRECTORY table =
      headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT];
  std::vector<HMODULE> modules;
  if (table.Size == 0) return modules;
  for (const auto* import = part_of<IMAGE_IMPORT_DESCRIPTOR>(module, table.VirtualAddress);
       import->Name != 0; ++import) {
    if (HMODULE found = GetModuleHandleA(part_of<char>(module, import->Name)))
      modules.push_back(found);
  }
  return modules;
}

}  // namespace

// As ggml loads its own: what it needs is sought beside the program, and no dialog opens.
void* load_library(const std::filesystem::path& path) {
  const std::filesystem::path full = openable(resolved(path));
  DWORD mode = 0;
  SetThreadErrorMode(GetThreadErrorMode() | SEM_FAILCRITICALERRORS, &mode);
  HMODULE library = LoadLibraryW(full.c_str());
  const std::error_code error = last_error();
  SetThreadErrorMode(mode, nullptr);
  if (library == nullptr) fail(Fault::file, "{}: {}", path.string(), error.message());
  return library;
}

void unload_library(void* library) { FreeLibrary(static_cast<HMODULE>(library)); }

// As on Linux, a library also answers for those that it needs.
void* find_symbol(void* library, const char* name) {
  std::vector<HMODULE> modules =
      library != nullptr ? std::vector{static_cast<HMODULE>(library)} : loaded_modules();
  for (std::size_t next = 0; next < modules.size(); ++next) {
    if (FARPROC symbol = GetProcAddress(modules[next], name))
      return reinterpret_cast<void*>(symbol);
    if (library == nullptr) continue;
    for (HMODULE needed : imported_by(modules[next])) {
      if (std::ranges::count(modules, needed) == 0) modules.push_back(needed);
    }
  }
  return nullptr;
}

const void* library_base(const void* address) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(address, &region, sizeof region);
  return region.Type == MEM_IMAGE ? region.AllocationBase : nullptr;
}

std::filesystem::path library_path(const void* address) {
  auto* library = static_cast<HMODULE>(const_cast<void*>(library_base(address)));
  if (library == nullptr) return {};
  return resolved(wide_result(
      [&](wchar_t* text, DWORD room) { return GetModuleFileNameW(library, text, room); }));
}

void* keep_library(const void* address) {
  HMODULE library = nullptr;
  if (address != nullptr) {
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       static_cast<const wchar_t*>(address), &library);
  }
  return library;
}

// A DLL does not record it.
std::size_t symbol_size(const void* /*address*/) { return 0; }

void* load_apart(const std::filesystem::path& path, void* /*neighbour*/) {
  // Windows binds imports by a DLL's name alone, so namesakes cannot be kept apart.
  HMODULE namesake = GetModuleHandleW(path.filename().c_str());
  const std::filesystem::path full = openable(resolved(path));
  HMODULE library = LoadLibraryExW(full.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (library == nullptr)
    fail(Fault::file, "cannot load {}: {}", path.string(), last_error().message());
  if (namesake != nullptr && namesake != library) {
    fail(Fault::unsupported,
         "cannot load {}: Windows cannot keep it apart from another {}; use one at a time",
         path.string(), path.filename().string());
  }
  return library;
}

void preload(const std::filesystem::path& library) {
  fail(Fault::unsupported, "Windows cannot preload '{}' into a program", library.string());
}

}  // namespace qj
