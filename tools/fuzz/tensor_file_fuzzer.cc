// .npy, .npz, .safetensors and ONNX's .pb.

#include <algorithm>

#include "absl/log/check.h"
#include "core/base/test_files.h"
#include "core/tensor/io/formats.h"
#include "core/tensor/io/tensor_file.h"
#include "tools/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

// The most that deflating can compress.
constexpr uint64_t kMaxExpansion = 1032;

class TensorFileFuzzer final : public Fuzzer {
 public:
  std::vector<std::string> Seeds() override {
    const std::vector<NamedTensor> tensors = {{"a", Tensor::Of<float>({2, 2}, {1, 2, 3, 4})},
                                              {"b", Tensor::Of<bool>({3}, {true, false, true})},
                                              {"c", Tensor::Scalar<int64_t>(7)},
                                              {"d", *Tensor::Allocate(DType::kInt16, {3, 0})}};
    const testing::TempFolder folder;
    std::vector<std::string> seeds;
    const auto add = [&](std::string_view name, std::span<const NamedTensor> some) {
      CHECK_OK(WriteTensorFile(folder / name, some));
      seeds.push_back(testing::Contents(folder / name));
    };
    for (const NamedTensor& tensor : tensors) add("seed.npy", {&tensor, 1});
    add("seed.npz", tensors);
    add("seed.safetensors", tensors);
    // What only other tools write: compression, other byte orders, TensorProtos.
    const std::string others = "core/tensor/io/testdata/";
    for (const std::string& name : testing::ListFolder(others)) {
      std::string file = testing::Contents(others + name);
      if (internal::ParseTensorFile(file).ok()) seeds.push_back(std::move(file));
    }
    return seeds;
  }

  bool Run(std::string_view input) override {
    const absl::StatusOr<std::vector<NamedTensor>> tensors = internal::ParseTensorFile(input);
    if (!tensors.ok()) return false;
    uint64_t bytes = 0;
    for (const auto& [name, tensor] : *tensors) {
      CHECK_EQ(ByteSize(tensor.dtype(), tensor.shape()).value(), tensor.byte_size());
      CHECK_LE(tensor.byte_size(), tensor.storage()->size());
      CHECK(tensor.dtype() != DType::kBool ||
            std::ranges::all_of(tensor.bytes(), [](std::byte b) { return b <= std::byte{1}; }));
      bytes += tensor.byte_size();
    }
    CHECK_LE(bytes, kMaxExpansion * input.size());
    return true;
  }
};

[[maybe_unused]] const bool kIsRegistered = Register<TensorFileFuzzer>("tensor_file");

}  // namespace
}  // namespace weft::fuzz
