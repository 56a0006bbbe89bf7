#include "core/graph/graph_codec.h"

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/size_limits.h"
#include "core/base/status.h"
#include "core/graph/graph_limits.h"
#include "core/graph/subgraphs.h"

namespace weft {
namespace {

// Changes with the layout, so that a worker of another release refuses it rather than misreads it.
constexpr std::string_view kHeader = "weft graph 2\n";

// Fields(coder, x) names each member of a struct once, for writing and for reading alike.
template <typename T, typename Struct>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Struct>;

void Fields(auto& code, MaybeConst<Dim> auto& dim) { code(dim.size, dim.name); }
void Fields(auto& code, MaybeConst<FileLocation> auto& at) { code(at.path, at.offset); }
void Fields(auto& code, MaybeConst<std::monostate> auto&) {}
void Fields(auto& code, MaybeConst<Value> auto& value) {
  code(value.name, value.dtype, value.shape, value.weight);
}
void Fields(auto& code, MaybeConst<Node> auto& node) {
  code(node.name, node.op, node.domain, node.opset, node.inputs, node.outputs, node.attributes,
       node.pipeline_stage, node.subgraphs);
}
void Fields(auto& code, MaybeConst<Graph> auto& graph) {
  code(graph.values, graph.nodes, graph.inputs, graph.outputs);
}

using Bodies = decltype(Node::subgraphs);

template <typename T>
concept List = requires(T list) { list.emplace_back(); };

// Integers are zigzag varints. Lists, optionals and variants start with a count or an index.
class Writer {
 public:
  void operator()(const auto&... fields) { (Put(fields), ...); }
  std::string Take() && { return std::move(out_); }

 private:
  void PutNumber(int64_t number) {
    uint64_t bits = (static_cast<uint64_t>(number) << 1) ^ static_cast<uint64_t>(number >> 63);
    for (; bits >= 0x80; bits >>= 7) out_.push_back(static_cast<char>(bits | 0x80));
    out_.push_back(static_cast<char>(bits));
  }

  template <typename T>
  void Put(const T& field) {
    if constexpr (std::integral<T> || std::same_as<T, DType>) {
      PutNumber(static_cast<int64_t>(field));
    } else if constexpr (List<T>) {
      Put(field.size());
      for (const auto& item : field) Put(item);
    } else {
      Fields(*this, field);
    }
  }
  template <typename T>
  void Put(const std::optional<T>& field) {
    Put(field.has_value());
    if (field) Put(*field);
  }
  template <typename... Types>
  void Put(const std::variant<Types...>& field) {
    Put(field.index());
    std::visit([this](const auto& alternative) { this->Put(alternative); }, field);
  }
  void Put(float field) { Put(std::bit_cast<int32_t>(field)); }
  void Put(const std::string& field) {
    Put(field.size());
    out_ += field;
  }
  void Put(const Tensor& tensor) {
    (*this)(tensor.dtype(), tensor.shape());
    out_.append(std::string_view(tensor.data<char>(), tensor.byte_size()));
  }
  void Put(const Weight& weight) {
    const bool withheld = weight.tensor() != nullptr && weight.byte_size() > Weight::kSmallBytes;
    (*this)(weight.dtype, weight.shape, withheld ? decltype(weight.data)() : weight.data);
  }
  void Put(const Attributes& attributes) {
    Put(std::distance(attributes.begin(), attributes.end()));
    for (const auto& [name, value] : attributes) (*this)(name, value);
  }
  void Put(const Bodies& bodies) {
    Put(bodies.size());
    for (const auto& [name, body] : bodies) {
      Put(name);
      Put(*body);
    }
  }

  std::string out_{kHeader};
};

// The first error sticks and empties the input, so that every later read yields nothing.
class Reader {
 public:
  explicit Reader(std::string_view in) : in_(in) {}

  void operator()(auto&... fields) { (Get(fields), ...); }

  absl::Status Finish() {
    Require(in_.empty(), "bytes follow its end");
    return status_;
  }

 private:
  bool Check(const absl::Status& status) {
    status_.Update(status);
    if (!status_.ok()) in_ = {};
    return status_.ok();
  }
  bool Require(bool condition, std::string_view problem) {
    return condition ? status_.ok() : Check(InvalidArgument(problem));
  }

  std::string_view GetBytes(uint64_t count) {
    if (!Require(count <= in_.size(), "it is truncated")) return {};
    return std::exchange(in_, in_.substr(count)).substr(0, count);
  }

  int64_t GetNumber() {
    uint64_t bits = 0;
    for (int shift = 0; Require(shift < 64, "a number is too long"); shift += 7) {
      const std::string_view byte = GetBytes(1);
      if (byte.empty()) break;
      bits |= static_cast<uint64_t>(byte[0] & 0x7f) << shift;
      if ((byte[0] & 0x80) == 0) return static_cast<int64_t>((bits >> 1) ^ -(bits & 1));
    }
    return 0;
  }

  // The length of a list of `Item`s, or 0 if that takes the graph past a limit.
  template <typename Item>
  uint64_t GetCount() {
    const auto count = Read<uint64_t>();
    const auto limit = [&](uint64_t total, uint64_t most, std::string_view things) {
      const absl::Status status = CheckCount(total, most, things);
      if (!status.ok()) Check(InvalidArgument("it ", status.message()));
    };
    if (std::same_as<Item, Node>) limit(nodes_ += count, kMaxNodes, "nodes");
    if (std::same_as<Item, Value>) limit(values_ += count, kMaxValues, "values");
    if (std::same_as<Item, Dim>) limit(count, kMaxRank, "dimensions in one shape");
    // A number takes at most eight times as much room in memory.
    if (!std::is_arithmetic_v<Item>) limit(fields_ += count, kMaxGraphFields, "fields");
    return Require(count <= in_.size(), "it is truncated") ? count : 0;
  }

  template <typename T>
  void Get(T& field) {
    if constexpr (std::integral<T>) {
      const int64_t number = GetNumber();
      if (Require(std::in_range<T>(number), "a number is out of range")) {
        field = static_cast<T>(number);
      }
    } else if constexpr (List<T>) {
      // The list grows as its items arrive, since its count may be a lie.
      for (auto count = GetCount<typename T::value_type>(); count > 0 && status_.ok(); --count) {
        Get(field.emplace_back());
      }
    } else {
      Fields(*this, field);
    }
  }
  template <typename T>
  void Get(std::optional<T>& field) {
    if (GetNumber() != 0) Get(field.emplace());
  }
  template <typename... Types>
  void Get(std::variant<Types...>& field) {
    const int64_t index = GetNumber();
    int64_t candidate = 0;
    const bool found =
        ((candidate++ == index && (Get(field.template emplace<Types>()), true)) || ...);
    Require(found, "a field is of no known kind");
  }
  void Get(float& field) { field = std::bit_cast<float>(Read<int32_t>()); }
  void Get(std::string& field) { field = GetBytes(Read<uint64_t>()); }
  void Get(DType& dtype) {
    const int64_t number = GetNumber();
    dtype = DTypeFromNumber(number).value_or(DType::kUnknown);
    Require(static_cast<int64_t>(dtype) == number, "an element type is not known");
  }
  void Get(Tensor& tensor) {
    const auto dtype = Read<DType>();
    const auto shape = Read<Shape>();
    const absl::StatusOr<uint64_t> size = ByteSize(dtype, shape);
    if (!Check(size.status())) return;
    const std::string_view bytes = GetBytes(*size);
    const auto is_bool = [](char byte) { return byte == 0 || byte == 1; };
    if (!Require(dtype != DType::kBool || std::ranges::all_of(bytes, is_bool),
                 "a bool is neither 0 nor 1")) {
      return;
    }
    auto copy = Tensor::FromBytes(dtype, shape, std::as_bytes(std::span(bytes)));
    if (Check(copy.status())) tensor = *std::move(copy);
  }
  void Get(Weight& weight) { (*this)(weight.dtype, weight.shape, weight.data); }
  void Get(Attributes& attributes) {
    for (auto count = GetCount<Attribute>(); count > 0 && status_.ok(); --count) {
      auto name = Read<std::string>();
      attributes.Set(std::move(name), Read<Attribute>());
    }
  }
  void Get(Bodies& bodies) {
    for (auto count = GetCount<Graph>(); count > 0 && status_.ok(); --count) {
      if (depth_ == kMaxBodyDepth) {
        Check(InvalidArgument("its bodies nest too deeply; the limit is ", kMaxBodyDepth));
        return;
      }
      ++depth_;
      auto name = Read<std::string>();
      bodies[std::move(name)] = std::make_shared<Graph>(Read<Graph>());
      --depth_;
    }
  }

  template <typename T>
  T Read() {
    T field{};
    Get(field);
    return field;
  }

  std::string_view in_;
  absl::Status status_;
  int depth_ = 0;
  uint64_t nodes_ = 0;
  uint64_t values_ = 0;
  uint64_t fields_ = 0;
};

absl::Status CheckValue(const Value& value, bool in_body) {
  if (!value.weight) return absl::OkStatus();
  const Weight& weight = *value.weight;
  WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, ByteSize(weight.dtype, weight.shape));
  const Tensor* tensor = weight.tensor();
  if (!value.Accepts(weight.dtype, weight.shape) ||
      (tensor != nullptr && (tensor->dtype() != weight.dtype || tensor->shape() != weight.shape))) {
    return InvalidArgument("its weight is not of its type");
  }
  if (tensor == nullptr && bytes <= Weight::kSmallBytes) {
    return InvalidArgument("it is a small weight without its elements");
  }
  // A worker checks the paths, and counts the bytes, of the outermost graph's weights only.
  if (in_body && bytes > Weight::kSmallBytes) return InvalidArgument("it is too large for a body");
  return absl::OkStatus();
}

absl::Status CheckValues(const Graph& graph, bool in_body) {
  uint64_t weight_bytes = 0;
  for (const Value& value : graph.values) {
    if (const absl::Status status = CheckValue(value, in_body); !status.ok()) {
      return Annotate(status, absl::StrCat("value \"", value.name, "\""));
    }
    weight_bytes += value.weight ? value.weight->byte_size() : 0;
    if (weight_bytes > kMaxWeightBytes) {
      return InvalidArgument("its weights take at least ", weight_bytes,
                             " bytes, and the limit is ", kMaxWeightBytes);
    }
  }
  for (const Node& node : graph.nodes) {
    for (const auto& [name, body] : node.subgraphs) {
      WEFT_RETURN_IF_ERROR(CheckValues(*body, /*in_body=*/true));
    }
  }
  return absl::OkStatus();
}

absl::Status Decode(std::string_view bytes, Graph& graph) {
  if (!bytes.starts_with(kHeader)) {
    return InvalidArgument("its header is wrong; client and worker must be of the same release");
  }
  Reader reader(bytes.substr(kHeader.size()));
  reader(graph);
  WEFT_RETURN_IF_ERROR(reader.Finish());
  WEFT_RETURN_IF_ERROR(CheckValues(graph, /*in_body=*/false));
  return graph.Validate();
}

}  // namespace

std::string EncodeGraph(const Graph& graph) {
  Writer writer;
  writer(graph);
  return std::move(writer).Take();
}

absl::StatusOr<Graph> DecodeGraph(std::string_view bytes) {
  Graph graph;
  WEFT_RETURN_IF_ERROR(Annotate(Decode(bytes, graph), "cannot decode a graph"));
  return graph;
}

}  // namespace weft
