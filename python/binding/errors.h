#ifndef PYTHON_BINDING_ERRORS_H_
#define PYTHON_BINDING_ERRORS_H_

#include <nanobind/nanobind.h>

#include <utility>

#include "absl/status/statusor.h"

namespace weft::python {

// Adds Error and InvalidArgumentError.
void BindErrors(nanobind::module_& module);

// Raises one of them. Needs the GIL.
[[noreturn]] void Throw(const absl::Status& error);

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) Throw(result.status());
  return *std::move(result);
}

}  // namespace weft::python

#endif  // PYTHON_BINDING_ERRORS_H_
