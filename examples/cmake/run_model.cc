// Runs a model that has one input on two worker processes, and prints its outputs.
//
//   run_model model.onnx images.npy

#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/tensorweft.h"

namespace {

absl::Status Run(const std::string& model_path, const std::string& input_path) {
  WEFT_ASSIGN_OR_RETURN(const auto model, weft::Model::Load(model_path));
  WEFT_ASSIGN_OR_RETURN(const auto inputs, weft::ReadTensorFile(input_path));
  if (model.inputs().size() != 1 || inputs.size() != 1) {
    return weft::InvalidArgument("give a model with one input, and a file with one tensor");
  }

  WEFT_ASSIGN_OR_RETURN(const auto cluster, weft::Cluster::Local(2));
  WEFT_ASSIGN_OR_RETURN(const auto session, weft::Session::Create(model, cluster));
  WEFT_ASSIGN_OR_RETURN(const std::vector<weft::Tensor> outputs,
                        session.Run({{model.inputs()[0].name, inputs[0].tensor}}));

  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << model.outputs()[i].name << ": " << outputs[i].type_string();
    if (outputs[i].dtype() == weft::DType::kInt64) {
      std::cout << " " << absl::StrJoin(outputs[i].values<int64_t>(), " ");
    }
    std::cout << "\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: run_model MODEL.onnx INPUT.npy\n";
    return 2;
  }
  const absl::Status status = Run(argv[1], argv[2]);
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
