#include "python/binding/gil.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/tensorweft.h"
#include "python/binding/errors.h"
#include "python/binding/loans.h"

namespace weft::python {
namespace {

namespace nb = nanobind;

constexpr absl::Duration kExitPatience = absl::Seconds(10);

std::atomic<bool> exit_begun = false;
std::atomic<int> calls_in_process = 0;
thread_local int calls_on_thread = 0;
thread_local bool runs_the_exit = false;

bool MustExit() { return exit_begun && !runs_the_exit; }

// PyGILState_Check would do, but it always says yes once the process has had a subinterpreter.
bool HoldsGil() {
#if PY_VERSION_HEX >= 0x030D0000
  const PyThreadState* running = PyThreadState_GetUnchecked();
#else
  const PyThreadState* running = _PyThreadState_UncheckedGet();
#endif
  return running != nullptr && running == PyGILState_GetThisThreadState();
}

[[noreturn]] void SleepUntilProcessEnds() {
  while (true) pause();
}

// Older interpreters end a thread that takes the GIL during finalisation, by unwinding its stack.
// That would abort in the first destructor, so the thread sleeps instead, as in newer ones.
void TakeGil(PyThreadState* state) {
  if (!Py_IsInitialized()) SleepUntilProcessEnds();
  try {
    PyEval_RestoreThread(state);
  } catch (abi::__forced_unwind&) {
    SleepUntilProcessEnds();
  }
}

// Needs the GIL. A handler's exception stays set, and so ends every later wait of the same call.
bool SignalEndsWait(bool holds_lock) {
  if (PyErr_Occurred() != nullptr) return true;
  if (!holds_lock) return PyErr_CheckSignals() != 0;
  // A handler may call the library, so it cannot run here. Call runs it once the lock is free.
  if (PyOS_InterruptOccurred() == 0) return false;
  PyErr_SetInterrupt();
  return true;
}

class GilHook final : public WaitHook {
 public:
  explicit GilHook(bool releases) : releases_(releases) {}

  void* Suspend() override {
    return releases_ && Py_IsInitialized() && HoldsGil() ? PyEval_SaveThread() : nullptr;
  }

  void Resume(void* token) override { TakeGil(static_cast<PyThreadState*>(token)); }

  bool IsInterrupted(bool holds_lock) override {
    // Only a Call has a caller to raise an exception in.
    if (calls_on_thread == 0 || !Py_IsInitialized()) return false;
    if (MustExit()) return true;
    if (HoldsGil()) return SignalEndsWait(holds_lock);
    TakeGil(PyGILState_GetThisThreadState());
    const bool interrupted = SignalEndsWait(holds_lock);
    PyEval_SaveThread();
    return interrupted;
  }

 private:
  const bool releases_;
};

void ThrowIfMustExit() {
  if (!MustExit()) return;
  PyErr_SetNone(PyExc_SystemExit);  // The one exception that ends a thread silently.
  throw nb::python_error();
}

}  // namespace

void InstallWaitHook() {
  const char* setting = std::getenv("WEFT_RELEASE_GIL");
  static auto* const hook = new GilHook(setting == nullptr || std::string_view(setting) != "0");
  SetWaitHook(hook);
  // The other threads do not exist in the child.
  pthread_atfork(nullptr, nullptr, [] { calls_in_process = calls_on_thread; });
}

void Call(absl::FunctionRef<absl::Status()> work) {
  ThrowIfMustExit();
  absl::Status status;
  {
    ++calls_in_process;
    ++calls_on_thread;
    const BlockingScope scope;
    const absl::Cleanup leave = [] {
      --calls_on_thread;
      --calls_in_process;
    };
    status = work();
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  ReturnLoans();
  if (status.ok()) return;
  ThrowIfMustExit();
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  Throw(status);
}

void BeginExit() {
  runs_the_exit = true;
  exit_begun = true;
  StopSchedulingReturns();
}

void AwaitOtherThreads() {
  const BlockingScope scope;
  const absl::Time deadline = absl::Now() + kExitPatience;
  while (calls_in_process > calls_on_thread && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
}

}  // namespace weft::python
