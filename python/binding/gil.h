// Where the library meets the interpreter's lock, its signals and its exit.
//
// The library's own threads never take the GIL. A Python thread gives it up in the wait hook, which
// every wait reaches by whichever door it came, a destructor included.

#ifndef PYTHON_BINDING_GIL_H_
#define PYTHON_BINDING_GIL_H_

#include <nanobind/nanobind.h>

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace weft::python {

// Installs the wait hook. WEFT_RELEASE_GIL=0 makes it keep the GIL.
void InstallWaitHook();

// Runs `work`, which must touch no Python object, without the GIL. Signal handlers run while it
// waits. Throws what a handler raised, or else the error that `work` returned.
void Call(absl::FunctionRef<absl::Status()> work);

// The same for work that returns an absl::StatusOr.
template <typename Work>
auto CallForValue(Work work) {
  decltype(work()) result;
  Call([&] { return (result = work()).status(); });
  return *std::move(result);
}

// From now on, other threads' calls end with SystemExit. Only daemon threads are left by then.
void BeginExit();
// Gives those calls some time to end, so that none runs while the process's statics are destroyed.
void AwaitOtherThreads();

}  // namespace weft::python

#endif  // PYTHON_BINDING_GIL_H_
