#pragma once

namespace qj {

// Asks the system to let all threads of this process use AMX's tiles, for good. Throws a
// std::system_error, with the cause and the fix, if it refuses.
void request_tile_registers();

}  // namespace qj
