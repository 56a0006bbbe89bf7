#include "core/graph/onnx_export.h"

#include <google/protobuf/io/coded_stream.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/graph/onnx/skeleton.h"
#include "core/graph/onnx/tensor_reader.h"
#include "core/tensor/io/atomic_file.h"
#include "onnx/onnx_pb.h"

namespace weft {
namespace {

using internal::AtomicFile;
using onnx::TensorProto;
using onnx_import::ModelSource;

// ONNX asks for offsets at which a file can be mapped. Small tensors are read instead.
constexpr uint64_t kPageBytes = 4096;
constexpr uint64_t kSmallAlignment = 64;

using TensorVisitor = absl::FunctionRef<absl::Status(TensorProto&)>;

// Visits every tensor under `message`: those of graphs, attributes and functions alike.
absl::Status ForEachTensor(google::protobuf::Message& message, TensorVisitor visit) {
  if (message.GetDescriptor() == TensorProto::descriptor()) {
    return visit(static_cast<TensorProto&>(message));
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      WEFT_RETURN_IF_ERROR(ForEachTensor(
          field->is_repeated() ? *reflection.MutableRepeatedMessage(&message, field, i)
                               : *reflection.MutableMessage(&message, field),
          visit));
    }
  }
  return absl::OkStatus();
}

std::string_view EntryOf(const TensorProto& tensor, std::string_view key) {
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == key) return entry.value();
  }
  return {};
}

bool IsExternal(const TensorProto& tensor) {
  return tensor.data_location() == TensorProto::EXTERNAL;
}

// The names of the files in which a model keeps tensors.
std::set<std::string> DataFilesOf(onnx::ModelProto& model) {
  std::set<std::string> locations;
  ForEachTensor(model, [&](const TensorProto& tensor) {
    if (IsExternal(tensor)) locations.emplace(EntryOf(tensor, "location"));
    return absl::OkStatus();
  }).IgnoreError();
  return locations;
}

// The model without the elements of its large tensors.
absl::StatusOr<onnx::ModelProto> ParseSkeleton(const ModelSource& source) {
  const absl::StatusOr<std::string> skeleton = onnx_import::ReadSkeleton(source);
  onnx::ModelProto model;
  if (skeleton.ok() && model.ParseFromString(*skeleton) && model.has_graph()) return model;
  return absl::FailedPreconditionError("the original is no longer an ONNX model");
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code error;
  return std::filesystem::equivalent(a, b, error);
}

// What comes before the `size` bytes of the field `number`.
std::string FieldHeader(int number, uint64_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = CodedOutputStream::WriteTagToArray((number << 3) | kLengthDelimited, bytes.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  return {bytes.data(), end};
}

std::string_view TextOf(const Tensor& tensor) { return {tensor.data<char>(), tensor.byte_size()}; }

class Exporter {
 public:
  Exporter(const ModelSource& source, std::string path) : source_(source), path_(std::move(path)) {}

  // Does all that can fail for a reason other than the weights, or room for them.
  absl::Status Open() {
    WEFT_ASSIGN_OR_RETURN(model_, ParseSkeleton(source_));
    data_files_ = DataFilesOf(model_);
    if (IsPartOfSource(path_)) {
      return InvalidArgument("cannot write ", path_, ": the model that is being trained reads its ",
                             "weights from that file; choose another name");
    }
    WEFT_ASSIGN_OR_RETURN(file_, AtomicFile::Create(path_));
    return absl::OkStatus();
  }

  absl::Status Write(const Replacements& replacements) {
    WEFT_RETURN_IF_ERROR(FindReplaced(replacements));
    const std::vector<std::string> outdated = OutdatedDataFiles();
    if (!data_files_.empty()) WEFT_RETURN_IF_ERROR(CreateDataFile());
    WEFT_RETURN_IF_ERROR(WriteModel(replacements));
    if (data_ != nullptr) WEFT_RETURN_IF_ERROR(data_->Commit());
    absl::Status status = file_->Commit();
    if (status.ok()) {
      for (const std::string& file : outdated) unlink(file.c_str());
    } else if (data_ != nullptr) {
      unlink(Beside(data_name_).c_str());
    }
    return status;
  }

 private:
  // An initializer as it is written: `head`, and then the elements if they are many.
  struct Record {
    std::string head;
    const TensorProto* original = nullptr;
    uint64_t element_bytes = 0;
  };

  std::string Beside(std::string_view name) const {
    return absl::StrCat(ParentFolder(path_), "/", name);
  }

  bool IsPartOfSource(const std::string& path) const {
    if (source_.file() == nullptr) return false;
    const std::string& source = source_.file()->path();
    return IsSameFile(path, source) || std::ranges::any_of(data_files_, [&](const auto& name) {
             return IsSameFile(path, absl::StrCat(ParentFolder(source), "/", name));
           });
  }

  absl::Status FindReplaced(const Replacements& replacements) {
    std::map<std::string_view, size_t> wanted;
    for (size_t i = 0; i < replacements.names.size(); ++i) wanted[replacements.names[i]] = i;
    onnx::GraphProto& graph = *model_.mutable_graph();
    // Training has filled in the zeros of a sparse initializer.
    for (int i = graph.sparse_initializer_size() - 1; i >= 0; --i) {
      const onnx::SparseTensorProto& sparse = graph.sparse_initializer(i);
      if (!wanted.contains(sparse.values().name())) continue;
      TensorProto& dense = *graph.add_initializer();
      dense.set_name(sparse.values().name());
      dense.set_data_type(sparse.values().data_type());
      *dense.mutable_dims() = sparse.dims();
      graph.mutable_sparse_initializer()->DeleteSubrange(i, 1);
    }
    for (const TensorProto& tensor : graph.initializer()) {
      if (const auto found = wanted.extract(tensor.name())) replaced_[&tensor] = found.mapped();
    }
    if (wanted.empty()) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("the original has no initializer \"", wanted.begin()->first, "\""));
  }

  // "model.onnx.data", then "model.onnx.1.data" and so on.
  std::string DataName(uint32_t number) const {
    return absl::StrCat(std::filesystem::path(path_).filename().string(),
                        number > 0 ? absl::StrCat(".", number) : "", ".data");
  }

  // Two files cannot be replaced at once, so the data takes a name that nothing has yet.
  absl::Status CreateDataFile() {
    std::error_code error;
    uint32_t number = 0;
    do {
      data_name_ = DataName(number++);
    } while (std::filesystem::exists(std::filesystem::symlink_status(Beside(data_name_), error)));
    WEFT_ASSIGN_OR_RETURN(data_, AtomicFile::Create(Beside(data_name_)));
    return absl::OkStatus();
  }

  // The data of the model that is about to be replaced, if it is named after that model.
  std::vector<std::string> OutdatedDataFiles() const {
    const absl::StatusOr<File> file = File::Open(path_);
    if (!file.ok()) return {};
    absl::StatusOr<onnx::ModelProto> model = ParseSkeleton(ModelSource(*file));
    if (!model.ok()) return {};
    std::vector<std::string> files;
    for (const std::string& name : DataFilesOf(*model)) {
      const std::string_view stem = absl::StripSuffix(name, ".data");
      uint32_t number = 0;
      const bool numbered = absl::SimpleAtoi(stem.substr(stem.rfind('.') + 1), &number);
      if ((name == DataName(0) || (numbered && name == DataName(number))) &&
          access(Beside(name).c_str(), F_OK) == 0 && !IsPartOfSource(Beside(name))) {
        files.push_back(Beside(name));
      }
    }
    return files;
  }

  // The size of the elements that the skeleton left in the source, if it left any.
  static std::optional<uint64_t> LengthLeftInSource(const TensorProto& tensor) {
    uint64_t length = 0;
    if (IsExternal(tensor) ||
        !absl::SimpleAtoi(EntryOf(tensor, onnx_import::kInlineLengthKey), &length)) {
      return std::nullopt;
    }
    return length;
  }

  // The elements of a tensor that is replaced, external or left in the source.
  absl::StatusOr<Tensor> Elements(const TensorProto& tensor, const Replacements& replacements) {
    if (const auto replaced = replaced_.find(&tensor); replaced != replaced_.end()) {
      WEFT_ASSIGN_OR_RETURN(Tensor elements, replacements.fetch(replaced->second));
      if (static_cast<int>(elements.dtype()) == tensor.data_type() &&
          std::ranges::equal(elements.shape(), tensor.dims())) {
        return elements;
      }
      return absl::FailedPreconditionError(absl::StrCat(
          "\"", tensor.name(), "\" is not ", elements.type_string(), " in the original"));
    }
    // Read as plain bytes, a tensor may be of a type that the importer does not know.
    TensorProto plain = tensor;
    int64_t length = 0;
    if (absl::SimpleAtoi(
            EntryOf(tensor, IsExternal(tensor) ? "length" : onnx_import::kInlineLengthKey),
            &length)) {
      plain.set_data_type(TensorProto::UINT8);
      plain.clear_dims();
      plain.add_dims(length);
      for (auto& entry : *plain.mutable_external_data()) {
        if (entry.key() != onnx_import::kInlineFieldKey) continue;
        entry.set_value(absl::StrCat(TensorProto::kRawDataFieldNumber));
      }
    }
    const absl::StatusOr<Weight> weight = onnx_import::TensorReader(source_).Read(plain);
    if (weight.ok()) return weight->Load();
    return Annotate(weight.status(), absl::StrCat("cannot copy \"", tensor.name(), "\""));
  }

  static void ClearElements(TensorProto& tensor) {
    tensor.clear_external_data();
    tensor.clear_raw_data();
    tensor.clear_float_data();
    tensor.clear_double_data();
  }

  absl::Status MoveToDataFile(TensorProto& tensor, const Tensor& elements) {
    const uint64_t offset =
        RoundUp(data_->size(), elements.byte_size() >= kPageBytes ? kPageBytes : kSmallAlignment);
    WEFT_RETURN_IF_ERROR(data_->Append(std::string(offset - data_->size(), '\0')));
    WEFT_RETURN_IF_ERROR(data_->Append(TextOf(elements)));
    ClearElements(tensor);
    const auto add = [&](const char* key, const absl::AlphaNum& value) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(std::string(value.Piece()));
    };
    add("location", data_name_);
    add("offset", offset);
    add("length", elements.byte_size());
    return absl::OkStatus();
  }

  // Gives every tensor its final elements, but for the large initializers, which are streamed.
  absl::Status Complete(const Replacements& replacements) {
    std::set<const TensorProto*> initializers;
    for (const TensorProto& tensor : model_.graph().initializer()) initializers.insert(&tensor);
    return ForEachTensor(model_, [&](TensorProto& tensor) -> absl::Status {
      const bool is_needed_now = LengthLeftInSource(tensor)
                                     ? !initializers.contains(&tensor)
                                     : IsExternal(tensor) || replaced_.contains(&tensor);
      if (!is_needed_now) return absl::OkStatus();
      WEFT_ASSIGN_OR_RETURN(const Tensor elements, Elements(tensor, replacements));
      if (IsExternal(tensor)) return MoveToDataFile(tensor, elements);
      ClearElements(tensor);
      tensor.set_raw_data(std::string(TextOf(elements)));
      return absl::OkStatus();
    });
  }

  static Record RecordOf(const TensorProto& tensor) {
    constexpr int kField = onnx::GraphProto::kInitializerFieldNumber;
    const std::optional<uint64_t> length = LengthLeftInSource(tensor);
    if (!length) return {FieldHeader(kField, tensor.ByteSizeLong()) + tensor.SerializeAsString()};
    TensorProto bare = tensor;
    ClearElements(bare);
    const std::string fields =
        bare.SerializeAsString() + FieldHeader(TensorProto::kRawDataFieldNumber, *length);
    return {FieldHeader(kField, fields.size() + *length) + fields, &tensor, *length};
  }

  // The fields of a message may come in any order. So the graph goes last in the model, and the
  // initializers last in the graph.
  absl::Status WriteModel(const Replacements& replacements) {
    WEFT_RETURN_IF_ERROR(Complete(replacements));
    const std::unique_ptr<onnx::GraphProto> graph(model_.release_graph());
    google::protobuf::RepeatedPtrField<TensorProto> initializers;
    initializers.Swap(graph->mutable_initializer());
    std::vector<Record> records;
    uint64_t graph_bytes = graph->ByteSizeLong();
    for (const TensorProto& tensor : initializers) {
      const Record& record = records.emplace_back(RecordOf(tensor));
      graph_bytes += record.head.size() + record.element_bytes;
    }
    WEFT_RETURN_IF_ERROR(
        file_->Append(model_.SerializeAsString() +
                      FieldHeader(onnx::ModelProto::kGraphFieldNumber, graph_bytes)));
    WEFT_RETURN_IF_ERROR(file_->Append(graph->SerializeAsString()));
    for (const Record& record : records) {
      WEFT_RETURN_IF_ERROR(file_->Append(record.head));
      if (record.original == nullptr) continue;
      WEFT_ASSIGN_OR_RETURN(const Tensor elements, Elements(*record.original, replacements));
      if (elements.byte_size() != record.element_bytes) {
        return absl::FailedPreconditionError("the original has changed since it was loaded");
      }
      WEFT_RETURN_IF_ERROR(file_->Append(TextOf(elements)));
    }
    return absl::OkStatus();
  }

  const ModelSource source_;
  const std::string path_;
  onnx::ModelProto model_;
  std::set<std::string> data_files_;               // The source's.
  std::map<const TensorProto*, size_t> replaced_;  // To their indices in the Replacements.
  std::unique_ptr<AtomicFile> file_;
  std::unique_ptr<AtomicFile> data_;
  std::string data_name_;
};

absl::Status Export(const ModelSource& source, const std::string& path,
                    const Replacements& replacements) {
  Exporter exporter(source, path);
  WEFT_RETURN_IF_ERROR(exporter.Open());
  return exporter.Write(replacements);
}

}  // namespace

absl::Status ExportOnnxFile(const std::string& source, const std::string& path,
                            const Replacements& replacements) {
  const absl::StatusOr<File> file = File::Open(source);
  if (!file.ok()) return Annotate(file.status(), "exporting needs the original model");
  return Export(ModelSource(*file), path, replacements);
}

absl::Status ExportOnnxBytes(std::string_view source, const std::string& path,
                             const Replacements& replacements) {
  return Export(ModelSource(source), path, replacements);
}

absl::Status CheckOnnxExport(const std::string& source, const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const File file, File::Open(source));
  return Exporter(ModelSource(file), path).Open();
}

}  // namespace weft
