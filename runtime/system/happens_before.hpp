// ThreadSanitizer cannot see how the system's pthreadpool synchronizes, so it is told, here or in a
// host. In a process without it, these do nothing.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's names
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* token);
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* token);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace qj {

inline void happens_before(void* token) {
  if (__tsan_release != nullptr) __tsan_release(token);
}

inline void happens_after(void* token) {
  if (__tsan_acquire != nullptr) __tsan_acquire(token);
}

}  // namespace qj
