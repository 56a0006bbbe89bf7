#include "python/binding/errors.h"

#include <iterator>
#include <string_view>

namespace weft::python {
namespace {

namespace nb = nanobind;

// Never freed, so that they can be raised during finalisation.
PyObject* error_type = nullptr;
PyObject* invalid_argument_type = nullptr;

PyObject* Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return result;
}

}  // namespace

void BindErrors(nb::module_& module) {
  error_type =
      Checked(PyErr_NewExceptionWithDoc("tensorweft.Error",
                                        "A failure in Tensorweft. `code` is its kind, such as "
                                        "\"UNAVAILABLE\" or \"DEADLINE_EXCEEDED\".",
                                        PyExc_RuntimeError, nullptr));
  nb::handle(error_type).attr("code") = "UNKNOWN";
  invalid_argument_type = Checked(PyErr_NewExceptionWithDoc(
      "tensorweft.InvalidArgumentError", "Input that the caller must correct. Also a ValueError.",
      nb::make_tuple(nb::handle(error_type), nb::handle(PyExc_ValueError)).ptr(), nullptr));
  nb::handle(invalid_argument_type).attr("code") = "INVALID_ARGUMENT";
  module.attr("Error") = nb::handle(error_type);
  module.attr("InvalidArgumentError") = nb::handle(invalid_argument_type);
}

void Throw(const absl::Status& error) {
  const nb::handle type = absl::IsInvalidArgument(error) ? invalid_argument_type : error_type;
  // A message may quote a path or a damaged model.
  const std::string_view text = error.message();
  const nb::object exception = type(
      nb::steal(Checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"))));
  exception.attr("code") = absl::StatusCodeToString(error.code()).c_str();
  PyErr_SetObject(type.ptr(), exception.ptr());
  throw nb::python_error();
}

}  // namespace weft::python
