#include "python/binding/loans.h"

#include <atomic>
#include <memory>
#include <string_view>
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
thread_local bool is_giving_back = false;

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
  if (!is_giving_back && may_schedule && !scheduled.exchange(true) &&
      Py_AddPendingCall(ReturnScheduledLoans, nullptr) != 0) {
    scheduled = false;
  }
}

StorageRef Wrap(std::unique_ptr<Loan> loan, Storage::Access access) {
  const Py_buffer& view = loan->view;
  return WrapStorage(view.buf, view.len, access, [loan = loan.release()] { Finish(loan); });
}

// NumPy gives a format of one letter only for native, aligned elements.
DType DTypeOf(std::string_view format) {
  using enum DType;
  static_assert(sizeof(long) == 8);
  constexpr std::string_view kLetters = "fdeliqLIQbBhH?";
  constexpr DType kTypes[] = {kFloat32, kFloat64, kFloat16, kInt64, kInt32, kInt64,  kUint64,
                              kUint32,  kUint64,  kInt8,    kUint8, kInt16, kUint16, kBool};
  const size_t index = format.size() == 1 ? kLetters.find(format[0]) : kLetters.npos;
  return index == kLetters.npos ? kUnknown : kTypes[index];
}

}  // namespace

StorageRef Borrow(nanobind::handle owner, Storage::Access access) {
  auto loan = std::make_unique<Loan>();
  const int flags = access == Storage::Access::kWritable ? PyBUF_WRITABLE : PyBUF_SIMPLE;
  if (PyObject_GetBuffer(owner.ptr(), &loan->view, flags) != 0) throw nanobind::python_error();
  return Wrap(std::move(loan), access);
}

Tensor BorrowIfPlain(nanobind::handle value, Storage::Access access) {
  static PyTypeObject* ndarray = nullptr;  // The GIL guards it.
  if (Py_TYPE(value.ptr()) != ndarray) {
    if (std::string_view(Py_TYPE(value.ptr())->tp_name) != "numpy.ndarray") return {};
    ndarray = Py_TYPE(value.ptr());
  }
  auto loan = std::make_unique<Loan>();
  Py_buffer& view = loan->view;
  const int writable = access == Storage::Access::kWritable ? PyBUF_WRITABLE : 0;
  if (PyObject_GetBuffer(value.ptr(), &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | writable) != 0) {
    PyErr_Clear();
    return {};
  }
  const DType dtype = DTypeOf(view.format);
  if (dtype == DType::kUnknown || view.ndim > kMaxRank) {
    PyBuffer_Release(&view);
    return {};
  }
  Shape shape(view.shape, view.shape + view.ndim);
  return {dtype, std::move(shape), Wrap(std::move(loan), access)};
}

void GiveBack(Tensor tensor) {
  is_giving_back = true;
  tensor = {};
  is_giving_back = false;
  ReturnLoans();
}

void ReturnLoans() {
  if (finished_loans.load(std::memory_order_relaxed) == nullptr) return;
  for (Loan* next = finished_loans.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Loan> loan(next);
    next = loan->next;
    PyBuffer_Release(&loan->view);
  }
}

void StopSchedulingReturns() { may_schedule = false; }

}  // namespace weft::python
