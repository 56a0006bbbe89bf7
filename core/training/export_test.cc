#include "core/training/export.h"

#include <google/protobuf/util/message_differencer.h>

#include <filesystem>

#include "core/base/test_files.h"
#include "core/base/testing.h"
#include "core/graph/test_models.h"
#include "core/session/graph_builder.h"
#include "core/session/model_state.h"

namespace weft::internal {
namespace {

using testing::Contents;
using testing::ListFolder;
using testing::WriteFile;
using Names = std::vector<std::string>;

constexpr int64_t kLarge = 1000;  // Elements that the importer leaves in the file.

Tensor Filled(int64_t size, float value) {
  return Tensor::Of<float>({size}, std::vector<float>(size, value));
}

std::string BytesOf(const Tensor& tensor) { return {tensor.data<char>(), tensor.byte_size()}; }

void Fill(onnx::TensorProto& proto, const std::string& name, int64_t size, float value) {
  proto.Clear();
  proto.set_name(name);
  proto.set_data_type(onnx::TensorProto::FLOAT);
  proto.add_dims(size);
  proto.set_raw_data(BytesOf(Filled(size, value)));
}

class ExportTest : public ::testing::Test {
 protected:
  ExportTest() {
    proto_.set_doc_string("kept");
    proto_.add_metadata_props()->set_key("author");
    Fill(*graph().add_initializer(), "large", kLarge, 1);
    Fill(*graph().add_initializer(), "frozen", kLarge, 2);
    Fill(*graph().add_initializer(), "small", 1, 3);
    Fill(constant(), "", kLarge, 4);
    // Of a type that nothing here can compute with.
    onnx::TensorProto& unused = *graph().add_initializer();
    Fill(unused, "unused", kLarge, 5);
    unused.set_data_type(onnx::TensorProto::COMPLEX64);
    unused.set_dims(0, kLarge / 2);
  }

  onnx::GraphProto& graph() { return *proto_.mutable_graph(); }
  onnx::TensorProto& constant() {
    return *graph().mutable_node(0)->mutable_attribute(0)->mutable_t();
  }

  void MakeExternal(onnx::TensorProto& tensor, const std::string& location) {
    WriteFile(folder_ / location, tensor.raw_data());
    for (const auto& [key, value] : {std::pair("location", location),
                                     std::pair("length", absl::StrCat(tensor.raw_data().size()))}) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    tensor.clear_raw_data();
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  }

  absl::StatusOr<Model> Load() const {
    WriteFile(source_, proto_.SerializeAsString());
    return Model::Load(source_);
  }

  // Gives "small" and "large" that value.
  static absl::Status Export(const Model& model, const std::string& path, float value) {
    return ExportModel(model, path, Names{"small", "large"},
                       [&](size_t index) { return Filled(index == 0 ? 1 : kLarge, value); });
  }

  // The last element of each weight of the model at `path`.
  static std::map<std::string, float> WeightsIn(const std::string& path) {
    const absl::StatusOr<Model> model = Model::Load(path);
    EXPECT_OK(model);
    if (!model.ok()) return {};
    std::map<std::string, float> weights;
    for (const Value& value : ModelState::Of(*model).graph.values) {
      if (value.weight) weights[value.name] = value.weight->Load()->values<float>().back();
    }
    return weights;
  }

  static std::map<std::string, float> Trained(float value) {
    return {{"large", value}, {"frozen", 2}, {"small", value}, {"c", 4}};
  }

  const testing::TempFolder folder_;
  const testing::TempFolder elsewhere_;
  const std::string source_ = folder_ / "model.onnx";
  const std::string target_ = elsewhere_ / "out.onnx";
  onnx::ModelProto proto_ = testing::ParseModel(R"(
      g (float[1000] x) => (float[1000] y) {
        c = Constant <value = float[1] {0}> ()
        y = Sum(x, large, frozen, small, c)
      })");
};

TEST_F(ExportTest, ChangesNothingButTheTrainedInitializers) {
  graph().mutable_initializer(0)->set_doc_string("kept too");
  ASSERT_OK_AND_ASSIGN(const Model from_file, Load());
  ASSERT_OK_AND_ASSIGN(const Model from_bytes, Model::FromBytes(proto_.SerializeAsString()));
  graph().mutable_initializer(0)->set_raw_data(BytesOf(Filled(kLarge, 9)));
  graph().mutable_initializer(2)->set_raw_data(BytesOf(Filled(1, 9)));
  for (const Model& model : {from_file, from_bytes}) {
    ASSERT_OK(Export(model, target_, 9));
    onnx::ModelProto exported;
    ASSERT_TRUE(exported.ParseFromString(Contents(target_)));
    EXPECT_TRUE(google::protobuf::util::MessageDifferencer::Equals(exported, proto_));
    EXPECT_EQ(ListFolder(elsewhere_.path()), Names{"out.onnx"});
    std::filesystem::remove(target_);
  }
}

TEST_F(ExportTest, ReplacesTypedAndSparseInitializers) {
  for (const int i : {0, 1}) {
    graph().mutable_initializer(i)->clear_raw_data();
    for (int j = 0; j < kLarge; ++j) graph().mutable_initializer(i)->add_float_data(2);
  }
  onnx::SparseTensorProto& sparse = *graph().add_sparse_initializer();
  sparse.add_dims(1);
  Fill(*sparse.mutable_values(), "small", 0, 0);
  graph().mutable_initializer()->DeleteSubrange(2, 1);
  ASSERT_OK_AND_ASSIGN(const Model model, Load());
  ASSERT_OK(Export(model, target_, 9));
  EXPECT_EQ(WeightsIn(target_), Trained(9));
}

TEST_F(ExportTest, TakesExternalDataAlongAndClearsAwayTheLastExports) {
  for (onnx::TensorProto& tensor : *graph().mutable_initializer()) {
    MakeExternal(tensor, tensor.name() + ".bin");
  }
  MakeExternal(constant(), "constant.bin");
  ASSERT_OK_AND_ASSIGN(const Model model, Load());
  ASSERT_OK(Export(model, target_, 7));
  EXPECT_EQ(ListFolder(elsewhere_.path()), (Names{"out.onnx", "out.onnx.data"}));
  EXPECT_EQ(WeightsIn(target_), Trained(7));

  WriteFile(elsewhere_ / "out.onnx.1.data", "mine");
  ASSERT_OK(Export(model, target_, 8));
  EXPECT_EQ(ListFolder(elsewhere_.path()),
            (Names{"out.onnx", "out.onnx.1.data", "out.onnx.2.data"}));
  EXPECT_EQ(WeightsIn(target_), Trained(8));

  EXPECT_FAILS(ExportModel(model, target_, Names{"small"},
                           [](size_t) { return absl::UnavailableError("worker 1 is lost"); }),
               "worker 1 is lost");
  EXPECT_EQ(ListFolder(elsewhere_.path()),
            (Names{"out.onnx", "out.onnx.1.data", "out.onnx.2.data"}));
  EXPECT_EQ(WeightsIn(target_), Trained(8));
}

TEST_F(ExportTest, NeverTouchesTheFilesOfTheModelInUse) {
  MakeExternal(*graph().mutable_initializer(0), "old.onnx.data");
  ASSERT_OK_AND_ASSIGN(const Model model, Load());
  const std::map<std::string, float> before = WeightsIn(source_);
  std::filesystem::create_symlink(source_, elsewhere_ / "link.onnx");
  for (const std::string& path : {source_, elsewhere_ / "link.onnx", folder_ / "old.onnx.data"}) {
    EXPECT_FAILS(Export(model, path, 9), path, "choose another name");
  }
  // A copy of the model, which shares its data.
  std::filesystem::copy(source_, folder_ / "old.onnx");
  ASSERT_OK(Export(model, folder_ / "old.onnx", 9));
  EXPECT_EQ(WeightsIn(folder_ / "old.onnx"), Trained(9));
  EXPECT_EQ(WeightsIn(source_), before);
}

TEST_F(ExportTest, NeedsTheOriginalAsItWas) {
  ASSERT_OK_AND_ASSIGN(const Model model, Load());
  Fill(*graph().mutable_initializer(2), "small", kLarge, 0);
  ASSERT_OK(Load());
  EXPECT_FAILS(Export(model, target_, 9), "\"small\" is not float32 [1]");
  std::filesystem::remove(source_);
  EXPECT_FAILS(Export(model, target_, 9), "original", source_);

  GraphBuilder builder;
  builder.Output("y", builder.Op("Relu", {builder.Input("x", DType::kFloat32, {1})}));
  ASSERT_OK_AND_ASSIGN(const Model built, builder.Build());
  EXPECT_FAILS(Export(built, target_, 9), "GraphBuilder");
  EXPECT_EQ(ListFolder(elsewhere_.path()), Names{});
}

}  // namespace
}  // namespace weft::internal
