#include "python/binding/binding.h"
#include "python/binding/loans.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;

Tensor Lend(nb::handle owner, DType dtype, Shape shape, bool writable) {
  const uint64_t bytes = ValueOrThrow(ByteSize(dtype, shape));
  StorageRef storage =
      Borrow(owner, writable ? Storage::Access::kWritable : Storage::Access::kReadOnly);
  if (storage->size() != bytes) {
    Throw(InvalidArgument(FormatType(dtype, shape), " needs ", bytes, " bytes, but has ",
                          storage->size()));
  }
  return {dtype, std::move(shape), std::move(storage)};
}

int ExportBytes(PyObject* self, Py_buffer* view, int flags) {
  Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  const bool read_only = tensor.storage()->access() != Storage::Access::kWritable;
  return PyBuffer_FillInfo(view, self, tensor.mutable_data(),
                           static_cast<Py_ssize_t>(tensor.byte_size()), read_only ? 1 : 0, flags);
}

}  // namespace

absl::StatusOr<Tensor> Owned(absl::StatusOr<Tensor> tensor) {
  if (!tensor.ok() || !*tensor || tensor->storage()->access() == Storage::Access::kWritable) {
    return tensor;
  }
  return tensor->Clone();
}

void BindTensor(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int number = 0; number <= UINT8_MAX; ++number) {
    if (const std::optional<DType> dtype = DTypeFromNumber(number)) {
      dtypes.value(std::string(NameOf(*dtype)).c_str(), *dtype);
    }
  }
  dtypes.value("unknown", DType::kUnknown);

  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(ExportBytes)}, {}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots))
      .def_static("lend", Lend, "owner"_a, "dtype"_a, "shape"_a, "writable"_a)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def("clone", [](const Tensor& self) { return CallForValue([&] { return self.Clone(); }); });
}

}  // namespace weft::python
