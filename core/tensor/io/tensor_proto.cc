// ONNX's TensorProto, read field by field, since this layer lies below libonnx.

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <climits>
#include <map>
#include <optional>

#include "core/base/status.h"
#include "core/tensor/io/formats.h"

namespace weft::internal {
namespace {

using google::protobuf::io::CodedInputStream;

enum Field : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kDataLocation = 14,
};

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// How each number in `field` is encoded. kDelimited for a field that holds no numbers.
uint32_t NumberEncoding(uint32_t field) {
  switch (field) {
    case kFloatData:
      return kFixed32;
    case kDoubleData:
      return kFixed64;
    case kDims:
    case kDataType:
    case kInt32Data:
    case kInt64Data:
    case kUint64Data:
    case kDataLocation:
      return kVarint;
    default:
      return kDelimited;
  }
}

// The field that holds elements of this type when there is no raw data.
Field ElementField(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return kFloatData;
    case DType::kFloat64:
      return kDoubleData;
    case DType::kInt64:
      return kInt64Data;
    case DType::kUint32:
    case DType::kUint64:
      return kUint64Data;
    default:
      return kInt32Data;
  }
}

struct Fields {
  std::map<uint32_t, std::vector<uint64_t>> numbers;  // Floats as their bits.
  std::map<uint32_t, std::string_view> texts;
  bool whole = false;  // False if parsing stopped short of the end.
};

bool ReadNumber(CodedInputStream& input, uint32_t encoding, std::vector<uint64_t>& numbers) {
  uint64_t wide = 0;
  uint32_t narrow = 0;
  if ((encoding == kVarint && input.ReadVarint64(&wide)) ||
      (encoding == kFixed64 && input.ReadLittleEndian64(&wide)) ||
      (encoding == kFixed32 && input.ReadLittleEndian32(&narrow))) {
    numbers.push_back(wide | narrow);
    return true;
  }
  return false;
}

bool ReadField(std::string_view message, CodedInputStream& input, Fields& fields) {
  const uint32_t tag = input.ReadTag();
  const uint32_t field = tag >> 3;
  const uint32_t wire_type = tag & 7;
  const uint32_t encoding = NumberEncoding(field);
  if (field == 0) return false;
  // Fields of later releases share one entry, so that many of them take no memory.
  const uint32_t entry = std::min<uint32_t>(field, kDataLocation + 1);
  if (wire_type != kDelimited) {
    const bool expected = encoding == wire_type || field > kDataLocation;
    if (field > kDataLocation) fields.numbers[entry].clear();
    return expected && ReadNumber(input, wire_type, fields.numbers[entry]);
  }

  int size = 0;
  if (field == kDataType || !input.ReadVarintSizeAsInt(&size)) return false;
  const std::string_view rest = message.substr(input.CurrentPosition());
  if (size > rest.size()) return false;
  if (encoding == kDelimited) {
    fields.texts[entry] = rest.substr(0, size);
    return input.Skip(size);
  }
  const CodedInputStream::Limit outer = input.PushLimit(size);
  const int end = input.CurrentPosition() + size;
  while (input.CurrentPosition() < end) {
    if (!ReadNumber(input, encoding, fields.numbers[field])) return false;
  }
  input.PopLimit(outer);
  return true;
}

Fields Parse(std::string_view message) {
  Fields fields;
  if (message.size() > INT_MAX) return fields;
  const auto size = static_cast<int>(message.size());
  CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()), size);
  while (input.CurrentPosition() < size) {
    if (!ReadField(message, input, fields)) return fields;
  }
  fields.whole = true;
  return fields;
}

}  // namespace

bool LooksLikeTensorProto(std::string_view file) {
  // Writers put the shape and the type first.
  return !Parse(file.substr(0, 512)).numbers[kDataType].empty();
}

absl::StatusOr<NamedTensor> ReadTensorProto(std::string_view file) {
  Fields fields = Parse(file);
  if (!fields.whole || fields.numbers[kDataType].empty()) {
    return InvalidArgument("it is truncated or damaged: it does not parse as an ONNX TensorProto");
  }
  const auto type_number = static_cast<int64_t>(fields.numbers[kDataType].back());
  const std::optional<DType> dtype = DTypeFromNumber(type_number);
  if (!dtype) {
    constexpr int64_t kString = 8;
    return absl::UnimplementedError(
        type_number == kString
            ? "tensors of strings are not supported"
            : absl::StrCat("elements of ONNX type ", type_number, " are not supported"));
  }
  if (const auto& location = fields.numbers[kDataLocation];
      !location.empty() && location.back() != 0) {
    return absl::UnimplementedError("its elements are in another file; save them inside it");
  }
  const Shape shape(fields.numbers[kDims].begin(), fields.numbers[kDims].end());
  WEFT_ASSIGN_OR_RETURN(const uint64_t needed, ByteSize(*dtype, shape));

  std::string packed;
  std::string_view elements = fields.texts[kRawData];
  if (elements.empty()) {
    // An element is the low bytes of its number.
    for (const uint64_t& number : fields.numbers[ElementField(*dtype)]) {
      packed.append(reinterpret_cast<const char*>(&number), SizeOf(*dtype));
    }
    elements = packed;
  }
  if (elements.size() != needed) {
    return InvalidArgument("it is truncated or damaged: ", FormatType(*dtype, shape), " takes ",
                           needed, " bytes, but it holds ", elements.size());
  }
  WEFT_ASSIGN_OR_RETURN(Tensor tensor,
                        Tensor::FromBytes(*dtype, shape, std::as_bytes(std::span(elements))));
  return NamedTensor{std::string(fields.texts[kName]), std::move(tensor)};
}

}  // namespace weft::internal
