#include "core/graph/onnx/tensor_reader.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/graph/onnx/schema.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are used as they are stored");

using onnx::TensorProto;

// A few bytes of a file can describe a sparse tensor of any size.
constexpr uint64_t kMaxDensifiedBytes = 256 * kMiB;

const std::string* FindEntry(const TensorProto& proto, std::string_view key) {
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

absl::StatusOr<uint64_t> ReadNumber(const TensorProto& proto, std::string_view key,
                                    uint64_t fallback) {
  const std::string* text = FindEntry(proto, key);
  uint64_t number = fallback;
  if (text == nullptr || absl::SimpleAtoi(*text, &number)) return number;
  return InvalidArgument("its external data has the ", key, " \"", *text,
                         "\", which is not a count of bytes");
}

absl::Status CheckLength(const Weight& weight, uint64_t length) {
  if (length == weight.byte_size()) return absl::OkStatus();
  return InvalidArgument(FormatType(weight.dtype, weight.shape), " takes ", weight.byte_size(),
                         " bytes, but its data has a length of ", length);
}

// Any other byte in a C++ bool is undefined behaviour.
Tensor WithCanonicalBools(Tensor tensor) {
  if (tensor.dtype() != DType::kBool) return tensor;
  for (std::byte& byte : tensor.mutable_bytes()) byte = std::min(byte, std::byte{1});
  return tensor;
}

// Leaves the elements at `offset` of `source` if they are many and in a file, or else copies them.
absl::Status Attach(const ModelSource& source, uint64_t offset, Weight& weight) {
  const File* file = source.file();
  if (offset > source.size() || weight.byte_size() > source.size() - offset) {
    return InvalidArgument(file != nullptr ? file->path() : "the model", " is truncated: it has ",
                           source.size(), " bytes, but ", weight.byte_size(),
                           " are needed at offset ", offset);
  }
  if (file != nullptr && weight.byte_size() > Weight::kSmallBytes) {
    WEFT_ASSIGN_OR_RETURN(std::string path, RealPath(file->path()));
    weight.data = FileLocation{std::move(path), offset};
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(weight.dtype, weight.shape));
  WEFT_RETURN_IF_ERROR(source.Read(offset, tensor.mutable_bytes()));
  weight.data = WithCanonicalBools(std::move(tensor));
  return absl::OkStatus();
}

// The typed fields widen narrow elements, whose bits are then the low bytes of each entry.
template <typename T>
absl::Status CopyField(const google::protobuf::RepeatedField<T>& field, Weight& weight) {
  if (field.size() != NumElements(weight.shape)) {
    return InvalidArgument(FormatType(weight.dtype, weight.shape), " has ",
                           NumElements(weight.shape), " elements, but its data has ", field.size());
  }
  WEFT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(weight.dtype, weight.shape));
  const size_t width = SizeOf(weight.dtype);
  for (int i = 0; i < field.size(); ++i) {
    std::memcpy(tensor.mutable_data() + (i * width), &field[i], width);
  }
  weight.data = WithCanonicalBools(std::move(tensor));
  return absl::OkStatus();
}

absl::Status ReadEmbedded(const TensorProto& proto, Weight& weight) {
  if (!proto.raw_data().empty()) {
    WEFT_RETURN_IF_ERROR(CheckLength(weight, proto.raw_data().size()));
    return Attach(ModelSource(proto.raw_data()), 0, weight);
  }
  switch (weight.dtype) {
    case DType::kFloat32:
      return CopyField(proto.float_data(), weight);
    case DType::kFloat64:
      return CopyField(proto.double_data(), weight);
    case DType::kInt64:
      return CopyField(proto.int64_data(), weight);
    case DType::kUint32:
    case DType::kUint64:
      return CopyField(proto.uint64_data(), weight);
    default:
      return CopyField(proto.int32_data(), weight);
  }
}

bool ClimbsOut(std::string_view location) {
  int depth = 0;
  for (const std::string_view part : absl::StrSplit(location, '/', absl::SkipEmpty())) {
    if (part != ".") depth += part == ".." ? -1 : 1;
    if (depth < 0) return true;
  }
  return false;
}

// The position in a dense tensor of a sparse one's entry, which is given by `index`: either that
// position itself, or one coordinate for each dimension.
std::optional<int64_t> DensePosition(std::span<const int64_t> index, const Shape& shape) {
  const Shape extents = index.size() == shape.size() ? shape : Shape{NumElements(shape)};
  int64_t position = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= extents[axis]) return std::nullopt;
    position = (position * extents[axis]) + index[axis];
  }
  return position;
}

// A large one takes memory only where it is written.
absl::StatusOr<Tensor> Zeros(DType dtype, const Shape& shape, uint64_t bytes) {
  if (bytes < kMiB) {
    WEFT_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Allocate(dtype, shape));
    std::ranges::fill(zeros.mutable_bytes(), std::byte{0});
    return zeros;
  }
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    return absl::ResourceExhaustedError("out of memory for " + FormatType(dtype, shape));
  }
  return Tensor(dtype, shape, WrapStorage(pages, bytes, Storage::Access::kWritable, [pages, bytes] {
                  munmap(pages, bytes);
                }));
}

}  // namespace

absl::StatusOr<Tensor> TensorReader::Elements(const absl::StatusOr<Weight>& weight) const {
  if (!weight.ok()) return weight.status();
  // Any number of tensors may name the same bytes of a file.
  if (weight->tensor() == nullptr) WEFT_RETURN_IF_ERROR(budget_->Spend(weight->byte_size()));
  return weight->Load();
}

absl::StatusOr<Weight> TensorReader::Read(const TensorProto& proto) const {
  Weight weight;
  WEFT_ASSIGN_OR_RETURN(weight.dtype, SupportedDType(proto.data_type()));
  weight.shape.assign(proto.dims().begin(), proto.dims().end());
  WEFT_RETURN_IF_ERROR(ByteSize(weight.dtype, weight.shape).status());
  if (proto.data_location() == TensorProto::EXTERNAL) {
    WEFT_RETURN_IF_ERROR(ReadExternal(proto, weight));
  } else if (FindEntry(proto, kInlineOffsetKey) != nullptr) {
    WEFT_RETURN_IF_ERROR(ReadInline(proto, weight));
  } else {
    WEFT_RETURN_IF_ERROR(ReadEmbedded(proto, weight));
  }
  return weight;
}

absl::Status TensorReader::ReadInline(const TensorProto& proto, Weight& weight) const {
  WEFT_ASSIGN_OR_RETURN(const uint64_t offset, ReadNumber(proto, kInlineOffsetKey, 0));
  WEFT_ASSIGN_OR_RETURN(const uint64_t length, ReadNumber(proto, kInlineLengthKey, 0));
  WEFT_ASSIGN_OR_RETURN(const uint64_t field, ReadNumber(proto, kInlineFieldKey, 0));
  if ((field == TensorProto::kFloatDataFieldNumber && weight.dtype != DType::kFloat32) ||
      (field == TensorProto::kDoubleDataFieldNumber && weight.dtype != DType::kFloat64)) {
    return InvalidArgument("it is ", weight.dtype, ", but its data is of another type");
  }
  WEFT_RETURN_IF_ERROR(CheckLength(weight, length));
  if (source_.file() == nullptr && length <= source_.size()) {
    WEFT_RETURN_IF_ERROR(budget_->Spend(length));  // Forged keys may all name the same bytes.
  }
  return Attach(source_, offset, weight);
}

absl::Status TensorReader::ReadExternal(const TensorProto& proto, Weight& weight) const {
  const std::string* location = FindEntry(proto, "location");
  if (location == nullptr || location->empty()) {
    return InvalidArgument("its external data has no location");
  }
  WEFT_ASSIGN_OR_RETURN(const std::string path, Resolve(*location));
  WEFT_ASSIGN_OR_RETURN(const uint64_t offset, ReadNumber(proto, "offset", 0));
  WEFT_ASSIGN_OR_RETURN(const uint64_t length, ReadNumber(proto, "length", weight.byte_size()));
  WEFT_RETURN_IF_ERROR(CheckLength(weight, length));
  WEFT_ASSIGN_OR_RETURN(const File file, File::Open(path));
  return Attach(ModelSource(file), offset, weight);
}

absl::StatusOr<std::string> TensorReader::Resolve(const std::string& location) const {
  const std::string subject = absl::StrCat("its external data \"", location, "\"");
  if (source_.file() == nullptr) {
    return InvalidArgument(subject, " cannot be found from a model in memory; load it by its path");
  }
  if (location.starts_with('/') || location.find('\0') != std::string::npos ||
      ClimbsOut(location)) {
    return InvalidArgument(subject, " is outside the model's folder; a location must be a ",
                           "relative path that stays inside it");
  }
  const std::string folder = ParentFolder(source_.file()->path());
  absl::StatusOr<std::string> path = RealPath(absl::StrCat(folder, "/", location));
  if (!path.ok())
    return Annotate(path.status(), absl::StrCat(subject, " must be beside the model"));

  // A download cache links a model and its data to two files in another folder.
  WEFT_ASSIGN_OR_RETURN(const std::string real_folder, RealPath(folder));
  WEFT_ASSIGN_OR_RETURN(const std::string real_model, RealPath(source_.file()->path()));
  if (IsWithin(*path, real_folder) || IsWithin(*path, ParentFolder(real_model))) return path;
  return InvalidArgument(subject, " is a link to ", *path,
                         ", which is outside the model's folder; put the file itself there");
}

absl::StatusOr<Weight> TensorReader::Read(const onnx::SparseTensorProto& proto) const {
  WEFT_ASSIGN_OR_RETURN(const Tensor values, Elements(Read(proto.values())));
  const Shape shape(proto.dims().begin(), proto.dims().end());
  WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, ByteSize(values.dtype(), shape));
  if (bytes > kMaxDensifiedBytes) {
    return InvalidArgument("it is a sparse tensor of ", FormatBytes(bytes), ", and the limit is ",
                           FormatBytes(kMaxDensifiedBytes), "; save it as a dense one");
  }
  WEFT_RETURN_IF_ERROR(budget_->Spend(bytes));
  WEFT_ASSIGN_OR_RETURN(Tensor dense, Zeros(values.dtype(), shape, bytes));
  if (values.size() == 0) return Weight::Of(std::move(dense));

  WEFT_ASSIGN_OR_RETURN(const Tensor indices, Elements(Read(proto.indices())));
  const bool linear = indices.shape() == Shape{values.size()};
  if (indices.dtype() != DType::kInt64 ||
      !(linear || indices.shape() == Shape{values.size(), std::ssize(shape)})) {
    return InvalidArgument("it is a sparse tensor of ", values.size(), " values, with the indices ",
                           indices.type_string());
  }
  const size_t stride = linear ? 1 : shape.size();
  const size_t width = SizeOf(values.dtype());
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::span<const int64_t> index = indices.values<int64_t>().subspan(i * stride, stride);
    const std::optional<int64_t> position = DensePosition(index, shape);
    if (!position) {
      return InvalidArgument("the sparse index ", FormatShape(index), " is outside ",
                             FormatShape(shape));
    }
    std::memcpy(dense.mutable_data() + (*position * width), values.data() + (i * width), width);
  }
  return Weight::Of(std::move(dense));
}

absl::StatusOr<Attribute> TensorReader::Read(const onnx::AttributeProto& proto) const {
  using Proto = onnx::AttributeProto;
  switch (proto.type()) {
    case Proto::INT:
      return Attribute(proto.i());
    case Proto::FLOAT:
      return Attribute(proto.f());
    case Proto::STRING:
      return Attribute(proto.s());
    case Proto::INTS:
      return Attribute(std::vector<int64_t>(proto.ints().begin(), proto.ints().end()));
    case Proto::FLOATS:
      return Attribute(std::vector<float>(proto.floats().begin(), proto.floats().end()));
    case Proto::STRINGS:
      return Attribute(std::vector<std::string>(proto.strings().begin(), proto.strings().end()));
    case Proto::TENSOR:
    case Proto::SPARSE_TENSOR: {
      WEFT_ASSIGN_OR_RETURN(
          Tensor tensor,
          Elements(proto.type() == Proto::TENSOR ? Read(proto.t()) : Read(proto.sparse_tensor())));
      return Attribute(std::move(tensor));
    }
    case Proto::GRAPH:
    case Proto::GRAPHS:
      return InvalidArgument("only If, Loop and Scan may have subgraphs");
    default:
      return InvalidArgument("attributes of the type ", Proto::AttributeType_Name(proto.type()),
                             " are not supported");
  }
}

}  // namespace weft::onnx_import
