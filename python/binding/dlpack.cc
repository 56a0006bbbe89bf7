// Tensors in and out through DLPack's capsules.

#include <dlpack/dlpack.h>

#include <array>
#include <type_traits>

#include "absl/functional/any_invocable.h"
#include "python/binding/binding.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;

constexpr std::array<std::pair<DType, DLDataTypeCode>, 13> kTypeCodes = {{
    {DType::kBool, kDLBool},
    {DType::kInt8, kDLInt},
    {DType::kInt16, kDLInt},
    {DType::kInt32, kDLInt},
    {DType::kInt64, kDLInt},
    {DType::kUint8, kDLUInt},
    {DType::kUint16, kDLUInt},
    {DType::kUint32, kDLUInt},
    {DType::kUint64, kDLUInt},
    {DType::kFloat16, kDLFloat},
    {DType::kFloat32, kDLFloat},
    {DType::kFloat64, kDLFloat},
    {DType::kBfloat16, kDLBfloat},
}};

template <typename Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <typename Managed>
constexpr const char* kName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <typename Managed>
constexpr const char* kUsedName =
    kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

template <typename Managed>
Managed* Unconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kName<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName<Managed>));
}

DType FromDLPack(DLDataType type) {
  for (const auto& [dtype, code] : kTypeCodes) {
    if (type.code == code && type.bits == 8 * SizeOf(dtype) && type.lanes == 1) return dtype;
  }
  Throw(InvalidArgument("tensors of DLPack's type code ", int{type.code}, " with ", int{type.bits},
                        " bits and ", type.lanes, " lanes are not supported"));
}

DLDataType ToDLPack(DType wanted) {
  for (const auto& [dtype, code] : kTypeCodes) {
    if (dtype == wanted) {
      return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
    }
  }
  Throw(InvalidArgument("DLPack cannot describe a ", wanted, " tensor"));
}

// Another library's tensor. Only Python destroys it, so its deleter runs with the GIL.
struct ForeignTensor {
  explicit ForeignTensor(nb::handle capsule) {
    if (auto* managed = Unconsumed<DLManagedTensorVersioned>(capsule.ptr())) {
      if (managed->version.major != DLPACK_MAJOR_VERSION) {
        Throw(InvalidArgument("DLPack version ", managed->version.major, " is not supported"));
      }
      read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
      is_copy = (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
      Consume(capsule, managed);
    } else if (auto* legacy = Unconsumed<DLManagedTensor>(capsule.ptr())) {
      Consume(capsule, legacy);
    } else {
      Throw(InvalidArgument("__dlpack__ did not return an unused DLPack capsule"));
    }
  }
  ForeignTensor(const ForeignTensor&) = delete;
  ForeignTensor& operator=(const ForeignTensor&) = delete;
  ~ForeignTensor() {
    const nb::error_scope pending;  // The deleter may run Python code.
    release();
  }

  // If this throws, the tensor stays the capsule's to free.
  template <typename Managed>
  void Consume(nb::handle capsule, Managed* managed) {
    const DLTensor& tensor = managed->dl_tensor;
    if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
      Throw(InvalidArgument("the tensor is on a device of DLPack's type ",
                            int{tensor.device.device_type}, "; copy it to the CPU first"));
    }
    dtype = FromDLPack(tensor.dtype);
    if (tensor.ndim > 0) shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    ValueOrThrow(ByteSize(dtype, shape));
    if (tensor.strides != nullptr) strides.emplace(tensor.strides, tensor.strides + shape.size());
    address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
    PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
    release = [managed] {
      if (managed->deleter != nullptr) managed->deleter(managed);
    };
  }

  DType dtype = DType::kUnknown;
  Shape shape;
  std::optional<Shape> strides;  // In elements. Old producers omit them for a dense tensor.
  uintptr_t address = 0;
  bool read_only = false;
  bool is_copy = false;
  absl::AnyInvocable<void()> release;
};

// It holds no Python object, so a consumer may free it on any thread, and after Python has gone.
template <typename Managed>
struct Exported {
  Tensor tensor;
  Shape shape;
  Shape strides;
  Managed managed = {};
};

template <typename Managed>
nb::object Export(const Tensor& tensor, bool is_copy) {
  auto exported =
      std::make_unique<Exported<Managed>>(tensor, tensor.shape(), Shape(tensor.rank(), 1));
  for (int axis = tensor.rank() - 1; axis > 0; --axis) {
    exported->strides[axis - 1] = exported->strides[axis] * std::max<int64_t>(tensor.dim(axis), 1);
  }
  Managed& managed = exported->managed;
  managed.dl_tensor = {
      .data = exported->tensor.mutable_data(),
      .device = {kDLCPU, 0},
      .ndim = tensor.rank(),
      .dtype = ToDLPack(tensor.dtype()),
      .shape = exported->shape.data(),
      .strides = exported->strides.data(),
  };
  if constexpr (kIsVersioned<Managed>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  }
  managed.deleter = [](Managed* self) {
    delete static_cast<Exported<Managed>*>(self->manager_ctx);
  };
  PyObject* capsule = PyCapsule_New(&managed, kName<Managed>, [](PyObject* self) {
    if (auto* unused = Unconsumed<Managed>(self)) unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.manager_ctx = exported.release();
  return nb::steal(capsule);
}

}  // namespace

void BindDLPack(nb::module_& module) {
  nb::class_<ForeignTensor>(module, "ForeignTensor")
      .def(nb::init<nb::handle>(), "capsule"_a)
      .def_ro("dtype", &ForeignTensor::dtype)
      .def_ro("shape", &ForeignTensor::shape)
      .def_ro("strides", &ForeignTensor::strides)
      .def_ro("address", &ForeignTensor::address)
      .def_ro("read_only", &ForeignTensor::read_only)
      .def_ro("is_copy", &ForeignTensor::is_copy);

  module.def(
      "to_dlpack",
      [](const Tensor& tensor, bool versioned, bool is_copy) {
        return versioned ? Export<DLManagedTensorVersioned>(tensor, is_copy)
                         : Export<DLManagedTensor>(tensor, is_copy);
      },
      "tensor"_a, "versioned"_a, "is_copy"_a);
}

}  // namespace weft::python
