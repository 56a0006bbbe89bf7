// NumPy's .npz: a ZIP archive with one NAME.npy for each tensor.

#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/tensor/io/formats.h"
#include "core/tensor/io/zip.h"

namespace weft::internal {

bool LooksLikeNpz(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with("PK\5\6");  // The second has no member.
}

absl::StatusOr<std::vector<NamedTensor>> ReadNpz(std::string_view file, uint64_t memory) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<ZipMember> members, ListZip(file));
  uint64_t unpacked = 0;  // At most about a thousand times the file's size.
  for (const ZipMember& member : members) unpacked += member.size;
  if (unpacked > memory) {
    return InvalidArgument("it unpacks to ", FormatBytes(unpacked), ", but this machine has ",
                           FormatBytes(memory), " of memory");
  }
  std::vector<NamedTensor> tensors;
  for (const ZipMember& member : members) {
    // What a desktop's archiver adds of its own.
    if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
    if (member.name.ends_with("/data.pkl")) {
      return absl::UnimplementedError(
          "it is a PyTorch pickle; save the tensors with numpy.savez or safetensors instead");
    }
    NamedTensor& named = tensors.emplace_back();
    named.name = absl::StripSuffix(member.name, ".npy");
    const absl::Status status = UnpackZipMember(member, [&](ReadNext read) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(named.tensor, ReadNpy(member.size, read));
      return absl::OkStatus();
    });
    WEFT_RETURN_IF_ERROR(Annotate(status, absl::StrCat("\"", named.name, "\"")));
  }
  return tensors;
}

absl::Status WriteNpz(std::span<const NamedTensor> tensors, AtomicFile& file) {
  ZipWriter zip(file);
  for (const auto& [name, tensor] : tensors) {
    WEFT_RETURN_IF_ERROR(zip.Add(name + ".npy", {NpyHeader(tensor), AsText(tensor.bytes())}));
  }
  return zip.Finish();
}

}  // namespace weft::internal
