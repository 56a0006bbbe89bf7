#include "plugins/cuda/checks/checks.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/future.h"
#include "core/base/status.h"
#include "core/executor/evaluate.h"
#include "core/kernels/builtin.h"
#include "core/tensor/device_copy.h"

namespace weft::cuda {
namespace {

template <typename... Parts>
absl::Status Mismatch(const Parts&... parts) {
  return absl::InternalError(absl::StrCat(parts...));
}

// Waits for the copy that `start` begins.
absl::StatusOr<Tensor> Await(absl::FunctionRef<void(CopyCallback)> start) {
  constexpr absl::Duration kPatience = absl::Seconds(60);
  Promise<Tensor> promise;
  const Future<Tensor> result = promise.future();
  start(std::move(promise));
  if (!result.WaitFor(kPatience)) {
    return absl::DeadlineExceededError(
        absl::StrCat("a copy did not end within ", absl::FormatDuration(kPatience)));
  }
  return result.Await();
}

template <typename T>
absl::Status CompareReals(std::span<const T> actual, std::span<const T> expected,
                          double tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const double got = actual[i];
    const double want = expected[i];
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(got - want) <= tolerance * std::max(1.0, std::abs(want))) {
      continue;
    }
    return Mismatch("element ", i, " is ", got, ", not ", want);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CompareTensors(const Tensor& actual, const Tensor& expected, double tolerance) {
  const DType dtype = expected.dtype();
  if (actual.dtype() != dtype || actual.shape() != expected.shape()) {
    return Mismatch("it is ", actual.type_string(), ", not ", expected.type_string());
  }
  if (dtype == DType::kFloat32) {
    return CompareReals(actual.values<float>(), expected.values<float>(), tolerance);
  }
  if (dtype == DType::kFloat64) {
    return CompareReals(actual.values<double>(), expected.values<double>(), tolerance);
  }
  const std::span<const std::byte> bytes = actual.bytes();
  const auto wrong = std::ranges::mismatch(bytes, expected.bytes()).in1;
  if (wrong == bytes.end()) return absl::OkStatus();
  return Mismatch("element ", (wrong - bytes.begin()) / SizeOf(dtype), " differs");
}

Checker::Checker(OpenedDevice gpu) : gpu_(std::move(gpu)) {
  gpu_.plugin->RegisterKernels(gpu_.device, kernels_);
}

absl::Status Checker::Compare(const KernelCase& test) const {
  Graph graph;
  Node node = {.name = "case",
               .op = test.op,
               .domain = test.domain,
               .opset = test.opset,
               .attributes = test.attributes};
  for (const Tensor& input : test.inputs) {
    node.inputs.push_back(input ? graph.AddValue({{.dtype = input.dtype()}}) : kNoValue);
  }
  for (int i = 0; i < test.outputs; ++i) node.outputs.push_back(graph.AddValue({}));
  const std::optional<DeviceSignature> signature = gpu_.plugin->Supports(graph, node);
  if (!signature) return Mismatch("the GPU has no kernel for it");

  const auto expected = EvaluateNode(BuiltinKernels(), node, test.inputs);
  const auto actual = RunOnGpu(node, *signature, test.inputs);
  if (!test.error.empty()) {
    if (expected.ok()) return Mismatch("the CPU did not fail");
    if (absl::StrContains(actual.status().message(), test.error)) return gpu_.device->status();
    return Mismatch("it should fail with \"", test.error, "\", but gave ",
                    actual.status().ToString());
  }
  WEFT_RETURN_IF_ERROR(Annotate(expected.status(), "on the CPU"));
  WEFT_RETURN_IF_ERROR(actual.status());
  for (int i = 0; i < test.outputs; ++i) {
    WEFT_RETURN_IF_ERROR(Annotate(CompareTensors((*actual)[i], (*expected)[i], kTolerance),
                                  absl::StrCat("output ", i)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> Checker::RunOnGpu(const Node& node,
                                                      const DeviceSignature& signature,
                                                      std::vector<Tensor> inputs) const {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i] || std::ranges::count(signature.host_inputs, i) > 0) continue;
    WEFT_ASSIGN_OR_RETURN(inputs[i], ToDevice(inputs[i]));
  }
  WEFT_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, EvaluateNode(kernels_, node, inputs));
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if ((outputs[i].device() == nullptr) != (std::ranges::count(signature.host_outputs, i) > 0)) {
      return Mismatch("output ", i, " is not where the node's signature says");
    }
    WEFT_ASSIGN_OR_RETURN(outputs[i], ToHost(outputs[i]));
  }
  return outputs;
}

absl::Status Checker::CopyAround(size_t size, bool pinned) const {
  Allocator& host = pinned ? gpu_.device->staging() : SystemAllocator();
  const Shape shape = {static_cast<int64_t>(size)};
  WEFT_ASSIGN_OR_RETURN(Tensor original, Tensor::Allocate(DType::kUint8, shape, host));
  std::minstd_rand random(size + pinned);
  for (std::byte& byte : original.mutable_bytes()) byte = static_cast<std::byte>(random() >> 8);
  WEFT_ASSIGN_OR_RETURN(const Tensor first, ToDevice(original));
  WEFT_ASSIGN_OR_RETURN(const Tensor second, Tensor::Allocate(DType::kUint8, shape, *gpu_.device));
  WEFT_RETURN_IF_ERROR(
      Await([&](CopyCallback done) { CopyAcross(first, second, std::move(done)); }).status());
  WEFT_ASSIGN_OR_RETURN(const Tensor back, ToHost(second, host));
  return CompareTensors(back, original, 0);
}

absl::Status Checker::ExhaustMemory() const {
  WEFT_ASSIGN_OR_RETURN(const Device::Usage usage, gpu_.device->usage());
  const absl::Status status = gpu_.device->Allocate(2 * usage.total_bytes).status();
  if (!absl::IsResourceExhausted(status)) return Mismatch("it gave ", status.ToString());
  return CopyAround(1000, /*pinned=*/false);
}

absl::StatusOr<Tensor> Checker::ToDevice(const Tensor& tensor) const {
  return Await([&](CopyCallback done) { CopyToDevice(tensor, *gpu_.device, std::move(done)); });
}

absl::StatusOr<Tensor> Checker::ToHost(const Tensor& tensor, Allocator& allocator) {
  return Await([&](CopyCallback done) { CopyToHost(tensor, allocator, std::move(done)); });
}

}  // namespace weft::cuda
