// The formats behind tensor_file.h. Readers trust no length in a file, and leave it to the caller
// to name the file in an error. Writers take tensors whose names and types suit their format.

#ifndef CORE_TENSOR_IO_FORMATS_H_
#define CORE_TENSOR_IO_FORMATS_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/tensor/io/atomic_file.h"
#include "core/tensor/io/tensor_file.h"

namespace weft::internal {

static_assert(std::endian::native == std::endian::little);

// Fills its argument with the next bytes of a stream.
using ReadNext = absl::FunctionRef<absl::Status(std::span<std::byte>)>;

// ReadTensorFile, for a file's contents.
absl::StatusOr<std::vector<NamedTensor>> ParseTensorFile(std::string_view file);

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads a .npy stream of `size` bytes to its end, and never asks for more.
absl::StatusOr<Tensor> ReadNpy(uint64_t size, ReadNext read);
// What comes before the elements of `tensor` in a .npy file.
std::string NpyHeader(const Tensor& tensor);

bool LooksLikeNpz(std::string_view file);
// Refuses an archive that would unpack to more than `memory` bytes, before it unpacks any.
absl::StatusOr<std::vector<NamedTensor>> ReadNpz(std::string_view file, uint64_t memory);
absl::Status WriteNpz(std::span<const NamedTensor> tensors, AtomicFile& file);

inline constexpr char kSafetensorsMetadata[] = "__metadata__";

bool LooksLikeSafetensors(std::string_view file);
absl::StatusOr<std::vector<NamedTensor>> ReadSafetensors(std::string_view file);
absl::Status WriteSafetensors(std::span<const NamedTensor> tensors, AtomicFile& file);

// Protocol buffers have no signature, so this is true of any message that has a TensorProto's form.
bool LooksLikeTensorProto(std::string_view file);
absl::StatusOr<NamedTensor> ReadTensorProto(std::string_view file);

inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The little-endian number at `offset`, which the caller has checked against the size.
template <typename T>
T NumberAt(std::string_view bytes, uint64_t offset) {
  T number{};
  std::memcpy(&number, bytes.data() + offset, sizeof(T));
  return number;
}

template <typename T>
void AppendNumber(std::string& bytes, uint64_t number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(T));
}

}  // namespace weft::internal

#endif  // CORE_TENSOR_IO_FORMATS_H_
