// GCC 15 reads a new thread's handle from memory which that thread frees when it ends, so a short
// std::thread may get a wrong one. The linker sends every start here, and no thread runs until its
// creator has the handle.
#include <memory>

#include "runtime/system/windows/win32.hpp"

namespace {

SRWLOCK creation_lock = SRWLOCK_INIT;

struct ThreadStart {
  void* (*body)(void*);
  void* argument;
};

void* start_once_created(void* given) {
  const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(given));
  AcquireSRWLockShared(&creation_lock);
  ReleaseSRWLockShared(&creation_lock);
  return start->body(start->argument);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker dictates these names
extern "C" int __real___gthr_win32_create(HANDLE* thread, void* (*body)(void*), void* argument);

extern "C" int __wrap___gthr_win32_create(HANDLE* thread, void* (*body)(void*), void* argument) {
  auto* start = new ThreadStart{body, argument};
  AcquireSRWLockExclusive(&creation_lock);
  const int error = __real___gthr_win32_create(thread, start_once_created, start);
  ReleaseSRWLockExclusive(&creation_lock);
  if (error != 0) delete start;
  return error;
}
// NOLINTEND(bugprone-reserved-identifier)
