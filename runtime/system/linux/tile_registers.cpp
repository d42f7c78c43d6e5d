#include "runtime/system/tile_registers.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/system/linux/errors.hpp"

namespace qj {

void request_tile_registers() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int kTileData = 18;
  const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  check_call(granted,
             errno == ENOSPC
                 ? "a thread's signal stack is too small for AMX's tiles; give sigaltstack "
                   "at least sysconf(_SC_SIGSTKSZ) bytes"
                 : "the system refuses AMX's tiles; they need Linux 5.16, and a sandbox "
                   "must allow arch_prctl");
}

}  // namespace qj
