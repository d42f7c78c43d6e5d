#include "runtime/system/tile_registers.hpp"

#include "runtime/system/libraries.hpp"
#include "runtime/system/windows/win32.hpp"

namespace qj {

void request_tile_registers() {
  constexpr DWORD64 kTileConfigAndData = DWORD64{3} << 17;
  // An import would keep older systems from loading the library.
  const auto enable = function_in<BOOL(DWORD64)>(GetModuleHandleW(L"kernel32.dll"),
                                                 "EnableProcessOptionalXStateFeatures");
  check_call(enable != nullptr && enable(kTileConfigAndData) != FALSE,
             "the system refuses AMX's tiles; they need Windows 11 or Server 2022");
}

}  // namespace qj
