// .safetensors: the size of a JSON header, the header, then all the elements with no gaps.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "core/base/size_limits.h"
#include "core/base/status.h"
#include "core/tensor/io/formats.h"

namespace weft::internal {
namespace {

using Json = nlohmann::json;
using TypeName = std::pair<std::string_view, DType>;

constexpr uint64_t kSizeBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

constexpr std::array<TypeName, 13> kTypeNames = {{
    {"BOOL", DType::kBool},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"U8", DType::kUint8},
    {"U16", DType::kUint16},
    {"U32", DType::kUint32},
    {"U64", DType::kUint64},
    {"BF16", DType::kBfloat16},
    {"F16", DType::kFloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
}};

struct Entry {
  std::string name;
  DType dtype = DType::kUnknown;
  Shape shape;
  uint64_t begin = 0;
  uint64_t end = 0;
};

std::optional<Shape> ListOfSizes(const Json& object, const char* key) {
  const auto list = object.find(key);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > INT64_MAX) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Entry> ParseEntry(const std::string& name, const Json& fields) {
  const auto dtype = fields.find("dtype");
  const std::optional<Shape> shape = ListOfSizes(fields, "shape");
  const std::optional<Shape> offsets = ListOfSizes(fields, "data_offsets");
  if (dtype == fields.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2) {
    return InvalidArgument("its entry in the header is damaged");
  }
  const auto& type_name = dtype->get_ref<const std::string&>();
  const auto type = std::ranges::find(kTypeNames, type_name, &TypeName::first);
  if (type == kTypeNames.end()) {
    return absl::UnimplementedError(
        absl::StrCat("elements of type ", type_name.substr(0, 32), " are not supported"));
  }
  WEFT_ASSIGN_OR_RETURN(const uint64_t needed, ByteSize(type->second, *shape));
  const int64_t given = (*offsets)[1] - (*offsets)[0];
  if (given != static_cast<int64_t>(needed)) {
    return InvalidArgument(FormatType(type->second, *shape), " takes ", needed,
                           " bytes, but the header gives it ", given);
  }
  const auto begin = static_cast<uint64_t>((*offsets)[0]);
  return Entry{name, type->second, *shape, begin, begin + needed};
}

}  // namespace

bool LooksLikeSafetensors(std::string_view file) {
  return file.size() > kSizeBytes && NumberAt<uint64_t>(file, 0) <= kMaxHeaderBytes &&
         file[kSizeBytes] == '{';
}

absl::StatusOr<std::vector<NamedTensor>> ReadSafetensors(std::string_view file) {
  const auto header_size = NumberAt<uint64_t>(file, 0);
  if (header_size > file.size() - kSizeBytes) {
    return InvalidArgument("it is truncated: it ends inside the safetensors header");
  }
  const std::string_view data = file.substr(kSizeBytes + header_size);
  const std::string_view text = file.substr(kSizeBytes, header_size);
  if (const absl::Status size = CheckJsonSize(text); !size.ok()) {
    return InvalidArgument("the safetensors header ", size.message());
  }
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return InvalidArgument("the safetensors header is not valid JSON");

  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.get_ref<const Json::object_t&>()) {
    if (name == kSafetensorsMetadata) continue;
    absl::StatusOr<Entry> entry = ParseEntry(name, fields);
    if (!entry.ok()) return Annotate(entry.status(), absl::StrCat("\"", name, "\""));
    entries.push_back(*std::move(entry));
  }
  std::ranges::sort(
      entries, {}, [](const Entry& entry) { return std::tie(entry.begin, entry.end, entry.name); });

  std::vector<NamedTensor> tensors;
  uint64_t position = 0;
  for (const Entry& entry : entries) {
    if (entry.end > data.size()) {
      return InvalidArgument("it is truncated: \"", entry.name, "\" ends at byte ", entry.end,
                             " of data that has ", data.size());
    }
    if (entry.begin != position) {
      return InvalidArgument("\"", entry.name, "\" does not start where the tensor before it ends");
    }
    position = entry.end;
    const auto bytes = std::as_bytes(std::span(data.substr(entry.begin, entry.end - entry.begin)));
    WEFT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes(entry.dtype, entry.shape, bytes));
    tensors.push_back({entry.name, std::move(tensor)});
  }
  if (position != data.size()) {
    return InvalidArgument(data.size() - position, " bytes at its end belong to no tensor");
  }
  return tensors;
}

absl::Status WriteSafetensors(std::span<const NamedTensor> tensors, AtomicFile& file) {
  // With the widest elements first, all are aligned for a reader that maps the file.
  std::vector<NamedTensor> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const NamedTensor& named) { return SizeOf(named.tensor.dtype()); });

  Json header = Json::object();
  uint64_t position = 0;
  for (const auto& [name, tensor] : ordered) {
    Json& entry = header[name];
    entry["dtype"] = std::ranges::find(kTypeNames, tensor.dtype(), &TypeName::second)->first;
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    entry["data_offsets"] = std::vector{position, position + tensor.byte_size()};
    position += tensor.byte_size();
  }
  std::string text = header.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  text.append((8 - (text.size() % 8)) % 8, ' ');

  std::string start;
  AppendNumber<uint64_t>(start, text.size());
  WEFT_RETURN_IF_ERROR(file.Append(start + text));
  for (const NamedTensor& named : ordered) {
    WEFT_RETURN_IF_ERROR(file.Append(AsText(named.tensor.bytes())));
  }
  return absl::OkStatus();
}

}  // namespace weft::internal
