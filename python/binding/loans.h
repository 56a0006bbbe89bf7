// Python's memory, lent to the library.
//
// The library may drop a tensor on a poller or under a lock. Letting go of a Python object needs
// the GIL and may run any deleter, so the loan is only queued there, and a Python thread returns
// it.

#ifndef PYTHON_BINDING_LOANS_H_
#define PYTHON_BINDING_LOANS_H_

#include <nanobind/nanobind.h>

#include "core/tensorweft.h"

namespace weft::python {

// Storage over the contiguous buffer that `owner` exports, which it keeps alive. Needs the GIL.
StorageRef Borrow(nanobind::handle owner, Storage::Access access);

// A tensor over a dense NumPy array. Null for anything else, which the package's Python must
// convert or refuse. Needs the GIL.
Tensor BorrowIfPlain(nanobind::handle value, Storage::Access access);

// Drops a borrowed tensor. If nothing else holds it, its loan ends here and now. Needs the GIL.
void GiveBack(Tensor tensor);

// Lets go of the objects that the library has finished with. Needs the GIL.
void ReturnLoans();

// The interpreter is about to end. What nobody returns from now on is leaked.
void StopSchedulingReturns();

}  // namespace weft::python

#endif  // PYTHON_BINDING_LOANS_H_
