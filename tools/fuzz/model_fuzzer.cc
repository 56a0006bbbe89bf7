// An ONNX file. It is imported from memory, so that it can name no external data.

#include "tools/fuzz/fuzzer.h"
#include "tools/fuzz/models.h"

namespace weft::fuzz {
namespace {

class ModelFuzzer final : public Fuzzer {
 public:
  std::vector<std::string> Seeds() override { return SeedModels(); }
  bool Run(std::string_view input) override { return Imports(input); }
};

[[maybe_unused]] const bool kIsRegistered = Register<ModelFuzzer>("model");

}  // namespace
}  // namespace weft::fuzz
