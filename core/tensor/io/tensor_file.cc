#include "core/tensor/io/tensor_file.h"

#include <sys/sysinfo.h>
#include <utf8_validity.h>

#include <set>

#include "absl/strings/match.h"
#include "core/base/file.h"
#include "core/base/status.h"
#include "core/tensor/io/atomic_file.h"
#include "core/tensor/io/formats.h"
#include "core/tensor/io/zip.h"

namespace weft {
namespace {

using internal::AtomicFile;

enum class Format : uint8_t { kNpy, kNpz, kSafetensors };

// With swap. The system would grant each of an archive's tensors, and kill us as we filled them.
uint64_t MachineMemory() {
  struct sysinfo info{};
  if (sysinfo(&info) != 0) return UINT64_MAX;
  return (uint64_t{info.totalram} + info.totalswap) * info.mem_unit;
}

absl::StatusOr<std::vector<NamedTensor>> Parse(std::string_view file) {
  if (file.empty()) return InvalidArgument("it is empty");
  if (file.starts_with(internal::kNpyMagic)) {
    std::string_view rest = file;
    const auto read = [&](std::span<std::byte> bytes) {
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(bytes.data()), bytes.size()));
      return absl::OkStatus();
    };
    WEFT_ASSIGN_OR_RETURN(Tensor tensor, internal::ReadNpy(file.size(), read));
    return std::vector<NamedTensor>{{"", std::move(tensor)}};
  }
  if (internal::LooksLikeSafetensors(file)) return internal::ReadSafetensors(file);
  if (internal::LooksLikeNpz(file)) return internal::ReadNpz(file, MachineMemory());
  if (internal::LooksLikeTensorProto(file)) {
    WEFT_ASSIGN_OR_RETURN(NamedTensor tensor, internal::ReadTensorProto(file));
    return std::vector<NamedTensor>{std::move(tensor)};
  }
  if (file.starts_with("version https://git-lfs")) {
    return InvalidArgument("it is only a Git LFS pointer; fetch the file with `git lfs pull`");
  }
  return InvalidArgument(
      "it is not a tensor file (.npy, .npz, .safetensors or an ONNX .pb tensor)");
}

// In C++, a bool that is neither 0 nor 1 is undefined behaviour.
void NormalizeBools(Tensor& tensor) {
  if (tensor.dtype() != DType::kBool) return;
  for (std::byte& byte : tensor.mutable_bytes()) {
    if (byte != std::byte{0}) byte = std::byte{1};
  }
}

bool CanStoreName(Format format, const std::string& name) {
  if (format == Format::kNpy) return true;
  if (!utf8_range::IsStructurallyValid(name)) return false;
  if (format == Format::kSafetensors) return name != internal::kSafetensorsMetadata;
  return !absl::StrContains(name, '\0') && name.size() + 4 <= internal::ZipWriter::kMaxNameBytes;
}

absl::StatusOr<Format> ChooseFormat(const std::string& path, std::span<const TensorLabel> tensors) {
  const auto refuse = [&](const auto&... why) {
    return InvalidArgument("cannot write ", path, ": ", why...);
  };
  Format format = Format::kNpz;
  if (absl::EndsWithIgnoreCase(path, ".npy")) {
    format = Format::kNpy;
  } else if (absl::EndsWithIgnoreCase(path, ".safetensors")) {
    format = Format::kSafetensors;
  } else if (!absl::EndsWithIgnoreCase(path, ".npz")) {
    return refuse("its name must end in .npz, .npy or .safetensors");
  }
  if (format == Format::kNpy && tensors.size() != 1) {
    return refuse("a .npy file holds one tensor, not ", tensors.size(), "; use .npz");
  }
  std::set<std::string_view> names;
  for (const auto& [name, dtype] : tensors) {
    if (!names.insert(name).second) return refuse("two tensors are called \"", name, "\"");
    if (!CanStoreName(format, name)) return refuse("its format forbids the name \"", name, "\"");
    if (dtype == DType::kBfloat16 && format != Format::kSafetensors) {
      return refuse("\"", name, "\" is bfloat16, which NumPy lacks; use .safetensors");
    }
  }
  return format;
}

absl::Status Write(Format format, std::span<const NamedTensor> tensors, AtomicFile& file) {
  if (format == Format::kNpz) return internal::WriteNpz(tensors, file);
  if (format == Format::kSafetensors) return internal::WriteSafetensors(tensors, file);
  WEFT_RETURN_IF_ERROR(file.Append(internal::NpyHeader(tensors[0].tensor)));
  return file.Append(internal::AsText(tensors[0].tensor.bytes()));
}

}  // namespace

absl::StatusOr<std::vector<NamedTensor>> internal::ParseTensorFile(std::string_view file) {
  WEFT_ASSIGN_OR_RETURN(std::vector<NamedTensor> tensors, Parse(file));
  std::set<std::string_view> names;
  for (auto& [name, tensor] : tensors) {
    if (!names.insert(name).second) return InvalidArgument("two tensors are called \"", name, "\"");
    NormalizeBools(tensor);
  }
  return tensors;
}

absl::StatusOr<std::vector<NamedTensor>> ReadTensorFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const File file, File::Open(path));
  WEFT_ASSIGN_OR_RETURN(const Mapping mapping, file.Map(0, file.size()));
  absl::StatusOr<std::vector<NamedTensor>> tensors = internal::ParseTensorFile(mapping.bytes());
  if (!tensors.ok()) return Annotate(tensors.status(), absl::StrCat("cannot read ", path));
  return tensors;
}

absl::Status WriteTensorFile(const std::string& path, std::span<const NamedTensor> tensors,
                             const Cancellation& cancellation) {
  std::vector<TensorLabel> labels;
  labels.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    if (!tensor) return InvalidArgument("cannot write ", path, ": \"", name, "\" is a null tensor");
    labels.push_back({name, tensor.dtype()});
  }
  WEFT_ASSIGN_OR_RETURN(const Format format, ChooseFormat(path, labels));
  WEFT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, cancellation));
  WEFT_RETURN_IF_ERROR(Write(format, tensors, *file));
  return file->Commit();
}

absl::Status CheckTensorFileWritable(const std::string& path,
                                     std::span<const TensorLabel> tensors) {
  WEFT_RETURN_IF_ERROR(ChooseFormat(path, tensors).status());
  return AtomicFile::Create(path).status();
}

}  // namespace weft
