#include "python/binding/loans.h"

#include <atomic>
#include <memory>
#include <utility>

namespace weft::python {
namespace {

struct Loan {
  Py_buffer view = {};
  Loan* next = nullptr;
};

// A stack with no lock, which a forked child could find held.
std::atomic<Loan*> finished_loans = nullptr;
std::atomic<bool> may_schedule = true;
std::atomic<bool> scheduled = false;

int ReturnScheduledLoans(void*) {
  scheduled = false;
  ReturnLoans();
  return 0;
}

void Finish(Loan* loan) {
  loan->next = finished_loans.load();
  while (!finished_loans.compare_exchange_weak(loan->next, loan)) {
  }
  // For a program that never calls the library again. This needs no GIL.
  if (may_schedule && !scheduled.exchange(true) &&
      Py_AddPendingCall(ReturnScheduledLoans, nullptr) != 0) {
    scheduled = false;
  }
}

}  // namespace

StorageRef Borrow(nanobind::handle owner, Storage::Access access) {
  auto loan = std::make_unique<Loan>();
  const int flags = access == Storage::Access::kWritable ? PyBUF_WRITABLE : PyBUF_SIMPLE;
  if (PyObject_GetBuffer(owner.ptr(), &loan->view, flags) != 0) throw nanobind::python_error();
  const Py_buffer& view = loan->view;
  return WrapStorage(view.buf, view.len, access, [loan = loan.release()] { Finish(loan); });
}

void ReturnLoans() {
  for (Loan* next = finished_loans.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Loan> loan(next);
    next = loan->next;
    PyBuffer_Release(&loan->view);
  }
}

void StopSchedulingReturns() { may_schedule = false; }

}  // namespace weft::python
