#include "runtime/system/tile_registers.hpp"

#include <windows.h>

#include <bit>
#include <system_error>

namespace qj {

void request_tile_registers() {
  constexpr DWORD64 kTileConfigAndData = DWORD64{3} << 17;
  // An import would keep older systems from loading the library.
  const auto enable = std::bit_cast<BOOL(WINAPI*)(DWORD64)>(
      GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "EnableProcessOptionalXStateFeatures"));
  if (enable != nullptr && enable(kTileConfigAndData) != FALSE) return;
  throw std::system_error(static_cast<int>(GetLastError()), std::system_category(),
                          "the system refuses AMX's tiles; they need Windows 11 or Server 2022");
}

}  // namespace qj
