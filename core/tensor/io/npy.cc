// NumPy's .npy: a signature, a version, a Python dictionary, then the elements.

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/tensor/io/formats.h"

namespace weft::internal {
namespace {

constexpr uint64_t kMaxHeaderBytes = kMiB;

constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes = {{
    {"b1", DType::kBool},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"u1", DType::kUint8},
    {"u2", DType::kUint16},
    {"u4", DType::kUint32},
    {"u8", DType::kUint64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
}};

struct Header {
  DType dtype = DType::kUnknown;
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// Takes Python literals off the front of a text.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool Take(std::string_view token) {
    SkipSpace();
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<std::string_view> TakeString() {
    const char quote = Take("'") ? '\'' : (Take("\"") ? '"' : '\0');
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return std::nullopt;
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::optional<Shape> TakeShape() {
    if (!Take("(")) return std::nullopt;
    Shape shape;
    while (!Take(")")) {
      const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      if (!absl::SimpleAtoi(digits, &shape.emplace_back())) return std::nullopt;
      rest_.remove_prefix(digits.size());
      Take("L");  // Python 2's long integers.
      if (!Take(",") && !rest_.starts_with(')')) return std::nullopt;
    }
    return shape;
  }

 private:
  void SkipSpace() { rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  std::string_view rest_;
};

absl::Status Refuse(std::string_view elements) {
  return absl::UnimplementedError(absl::StrCat(
      "the array holds ", elements, "; save an array of integers, floats or booleans instead"));
}

absl::Status ParseType(std::string_view descr, Header& header) {
  std::string_view code = descr;
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>=|") == 0) code.remove_prefix(1);
  for (const auto& [known, dtype] : kTypeCodes) {
    if (code == known) {
      header.dtype = dtype;
      return absl::OkStatus();
    }
  }
  if (code.starts_with('O')) return Refuse("Python objects");
  if (code.starts_with('U') || code.starts_with('S')) return Refuse("strings");
  if (code.starts_with('c')) return Refuse("complex numbers");
  if (code.starts_with('M') || code.starts_with('m')) return Refuse("dates or times");
  return Refuse(absl::StrCat("elements of type '", descr.substr(0, 32), "'"));
}

absl::StatusOr<Header> ParseHeader(std::string_view text) {
  absl::Status damaged = InvalidArgument("the .npy header is damaged");
  Header header;
  Scanner scanner(text);
  if (!scanner.Take("{")) return damaged;
  while (!scanner.Take("}")) {
    const std::optional<std::string_view> key = scanner.TakeString();
    if (!key || !scanner.Take(":")) return damaged;
    if (key == "descr") {
      if (scanner.Take("[")) return Refuse("structured records");
      const std::optional<std::string_view> descr = scanner.TakeString();
      if (!descr) return damaged;
      WEFT_RETURN_IF_ERROR(ParseType(*descr, header));
    } else if (key == "fortran_order") {
      header.fortran_order = scanner.Take("True");
      if (!*header.fortran_order && !scanner.Take("False")) return damaged;
    } else if (key == "shape") {
      header.shape = scanner.TakeShape();
      if (!header.shape) return damaged;
    } else {
      return damaged;
    }
    scanner.Take(",");
  }
  if (header.dtype == DType::kUnknown || !header.fortran_order.has_value() || !header.shape) {
    return damaged;
  }
  return header;
}

void SwapBytes(Tensor& tensor) {
  const size_t width = SizeOf(tensor.dtype());
  std::byte* element = tensor.mutable_data();
  for (int64_t i = 0; i < tensor.size(); ++i, element += width) {
    std::reverse(element, element + width);
  }
}

// `source` has the right shape, but its first axis varies fastest.
absl::StatusOr<Tensor> FromFortranOrder(const Tensor& source) {
  WEFT_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(source.dtype(), source.shape()));
  const auto width = static_cast<int64_t>(SizeOf(source.dtype()));
  Shape strides(source.rank(), width);
  for (int axis = 1; axis < source.rank(); ++axis) {
    strides[axis] = strides[axis - 1] * source.dim(axis - 1);
  }
  Shape index(source.rank(), 0);
  int64_t offset = 0;
  for (int64_t i = 0; i < source.size(); ++i) {
    std::memcpy(result.mutable_data() + (i * width), source.data() + offset, width);
    for (int axis = source.rank() - 1; axis >= 0; --axis) {
      if (++index[axis] < source.dim(axis)) {
        offset += strides[axis];
        break;
      }
      offset -= strides[axis] * (index[axis] - 1);
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<Tensor> ReadNpy(uint64_t size, ReadNext read) {
  const auto take = [&](uint64_t count) -> absl::StatusOr<std::string> {
    if (count > size) return InvalidArgument("it is truncated: it ends inside the .npy header");
    size -= count;
    std::string bytes(count, '\0');
    WEFT_RETURN_IF_ERROR(read(std::as_writable_bytes(std::span(bytes))));
    return bytes;
  };

  WEFT_ASSIGN_OR_RETURN(const std::string start, take(kNpyMagic.size() + 2));
  if (!start.starts_with(kNpyMagic)) return InvalidArgument("it is not a .npy array");
  const int version = NumberAt<uint8_t>(start, kNpyMagic.size());
  if (version < 1 || version > 3) {
    return absl::UnimplementedError(
        absl::StrCat("it has .npy version ", version, ", and only 1 to 3 can be read"));
  }
  WEFT_ASSIGN_OR_RETURN(const std::string length, take(version == 1 ? 2 : 4));
  const uint64_t header_size =
      version == 1 ? NumberAt<uint16_t>(length, 0) : NumberAt<uint32_t>(length, 0);
  if (header_size > kMaxHeaderBytes) {
    return InvalidArgument("the .npy header is damaged: it claims to take ", header_size,
                           " bytes, and the limit is ", kMaxHeaderBytes);
  }
  WEFT_ASSIGN_OR_RETURN(const std::string text, take(header_size));
  WEFT_ASSIGN_OR_RETURN(const Header header, ParseHeader(text));

  WEFT_ASSIGN_OR_RETURN(const uint64_t needed, ByteSize(header.dtype, *header.shape));
  if (needed != size) {
    return InvalidArgument(needed > size ? "it is truncated: " : "it holds more than one array: ",
                           FormatType(header.dtype, *header.shape), " takes ", needed,
                           " bytes, but ", size, " follow the header");
  }
  WEFT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(header.dtype, *header.shape));
  WEFT_RETURN_IF_ERROR(read(tensor.mutable_bytes()));
  if (header.big_endian) SwapBytes(tensor);
  if (*header.fortran_order && tensor.rank() > 1) return FromFortranOrder(tensor);
  return tensor;
}

std::string NpyHeader(const Tensor& tensor) {
  const auto type =
      std::ranges::find(kTypeCodes, tensor.dtype(), &std::pair<std::string_view, DType>::second);
  std::string text =
      absl::StrCat("{'descr': '", SizeOf(tensor.dtype()) == 1 ? "|" : "<", type->first,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
                   tensor.rank() == 1 ? "," : "", "), }");
  // The elements start at a multiple of 64 bytes.
  const size_t unpadded = kNpyMagic.size() + 4 + text.size() + 1;
  text.append((64 - (unpadded % 64)) % 64, ' ').push_back('\n');

  std::string header(kNpyMagic);
  AppendNumber<uint16_t>(header, 1);  // Version 1.0.
  AppendNumber<uint16_t>(header, text.size());
  return header + text;
}

}  // namespace weft::internal
