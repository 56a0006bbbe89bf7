#include "tools/fuzz/models.h"

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "core/graph/graph_codec.h"
#include "core/graph/onnx_import.h"
#include "core/graph/test_graphs.h"
#include "onnx/defs/parser.h"

namespace weft::fuzz {
namespace {

constexpr std::string_view kConvolutions = R"(g (float[n,2,6,6] x) => (float[n,?] y)
  <float[2,2,1,1] w = {1, 2, 3, 4}, float[2] s = {1, 2}, int64[1] zero = {0}, int64[1] one = {1},
   int64[1] all = {-1}> {
    c = Conv<strides = [1, 1], pads = [0, 0, 0, 0], group = 1>(x, w, s)
    b = BatchNormalization(c, s, s, s, s)
    r = Relu(b)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    left, right = Split<axis = 1, num_outputs = 2>(p)
    sum = Add(left, right)
    shape = Shape(sum)
    rows = Slice(shape, zero, one)
    target = Concat<axis = 0>(rows, all)
    y = Reshape(sum, target) })";

constexpr std::string_view kTransformer = R"(g (float[n,2,3,2] x, float[n,1,3,3] mask) => (y)
  <float[2,2] w = {1, 2, 3, 4}, float[2] s = {1, 2}, float half = {0.5}, float one = {1},
   float two = {2}, float root = {1.4142135}, float tiny = {0.00001}, int64[1] last = {-1}> {
    mean = ReduceMean(x, last)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean(squares, last)
    padded = Add(variance, tiny)
    deviation = Sqrt(padded)
    normal = Div(centred, deviation)
    scaled = Mul(normal, s)
    q = Add(scaled, s)
    k = Transpose<perm = [0, 1, 3, 2]>(q)
    scores = MatMul(q, k)
    tempered = Div(scores, two)
    masked = Add(tempered, mask)
    weights = Softmax<axis = -1>(masked)
    mixed = MatMul(weights, q)
    wt = Transpose<perm = [1, 0]>(w)
    product = MatMul(mixed, wt)
    h = Add(product, s)
    a = Div(h, root)
    e = Erf(a)
    gate = Add(e, one)
    gated = Mul(h, gate)
    y = Mul(gated, half) })";

constexpr std::string_view kQuantized = R"(g (float[n,2] x) => (y, z)
  <int8[2,2] w = {1, 2, 3, 4}, float scale = {0.5}, int8 zero = {0}, uint8 middle = {128},
   float[2] s = {1, 2}> {
    q, step, offset = DynamicQuantizeLinear(x)
    whole = MatMulInteger(q, w, offset, zero)
    real = Cast<to = 1>(whole)
    both = Mul(step, scale)
    y = Mul(real, both)
    xq = QuantizeLinear(x, scale, middle)
    xd = DequantizeLinear(xq, scale, middle)
    wd = DequantizeLinear(w, scale, zero)
    z = Gemm<transB = 1>(xd, wd, s) })";

constexpr std::string_view kFunctions = R"(g (float[n,4] x) => (y, part) <int64 at = {1}> {
    t, same = local.F<slope = 0.5>(x)
    y = Selu(t)
    parts = SplitToSequence<axis = 1>(same, at)
    part = SequenceAt(parts, at) }
  <domain: "local", opset_import: ["" : 21, "local" : 1]>
  F <slope: float = 0.25> (a) => (b, a) { b = local.G<k: float = @slope>(a) }
  <domain: "local", opset_import: ["" : 21]>
  G <k> (p) => (q) { c = Constant<value_float: float = @k>() m = Gelu(p) q = Mul(m, c) })";

constexpr std::string_view kBodies = R"(g (float[n,2] x, bool c) => (y, all, sums)
  <int64 count = {5}, float[2] start = {0, 0}> {
    y, all = Loop(count, , x) <body = b (i, go, float[n,2] v) => (go, next, x) {
      next = If(c) <then_branch = t () => (r) { r = Add(v, start) }, else_branch = e () => (v) {}> }>
    total, sums = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [1],
      body = s (float[2] sum, float[2] row) => (more, more) { more = Add(sum, row) }> })";

constexpr std::string_view kVendor = R"(g (float[n,5,8] x, float[8] s, uint8[6,1,8] q, int8[6,3] w)
  => (y) {
    a, , inverse, sum = com.microsoft.SkipLayerNormalization(x, x, s)
    b = SimplifiedLayerNormalization(sum, s)
    d = com.microsoft.MatMulNBits<K = 8, N = 6>(b, q, s)
    e = com.microsoft.DynamicQuantizeMatMul(d, w, s)
    f = com.microsoft.FastGelu(e)
    g = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(f, a)
    y = tensorweft.AllReduce<reduction = "mean">(g) })";

constexpr std::string_view kOldOpset = R"(g (float[1,2,2,2] x, float[2] c) => (y) {
    a = Add<broadcast = 1>(x, c)
    b = Concat(a, x)
    y = Reshape<shape = [4, 4], consumed_inputs = [0]>(b) })";

onnx::ModelProto Parse(std::string_view graph, int opset = 21) {
  const std::string text =
      absl::StrCat(R"(<ir_version: 10, opset_import: ["" : )", opset, R"(, "local" : 1]> )", graph);
  onnx::ModelProto model;
  const auto parsed = onnx::OnnxParser::Parse(model, text.c_str());
  CHECK(parsed.IsOK()) << parsed.ErrorMessage();
  return model;
}

// The text format has no sparse tensor, and no raw data, which is left out of the skeleton.
onnx::ModelProto StoredWeights() {
  onnx::ModelProto model = Parse(R"(g () => (sparse, large)
    <float[2] sparse = {5, 6}, int64[2,2] at = {0, 1, 1, 0}, float[1] large = {0}> {})");
  onnx::GraphProto& graph = *model.mutable_graph();
  onnx::SparseTensorProto& sparse = *graph.add_sparse_initializer();
  *sparse.mutable_values() = graph.initializer(0);
  *sparse.mutable_indices() = graph.initializer(1);
  sparse.add_dims(2);
  sparse.add_dims(2);
  graph.mutable_initializer()->DeleteSubrange(0, 2);
  onnx::TensorProto& large = *graph.mutable_initializer(0);
  large.clear_float_data();
  large.set_dims(0, 257);
  large.set_raw_data(std::string(257 * sizeof(float), '\0'));
  return model;
}

}  // namespace

std::vector<std::string> SeedModels() {
  std::vector<std::string> models;
  for (const auto graph : {kConvolutions, kTransformer, kQuantized, kFunctions, kBodies, kVendor}) {
    models.push_back(Parse(graph).SerializeAsString());
  }
  models.push_back(Parse(kOldOpset, /*opset=*/1).SerializeAsString());
  models.push_back(StoredWeights().SerializeAsString());
  return models;
}

const KernelCatalog& Kernels() {
  static const absl::NoDestructor<KernelCatalog> kernels([] {
    KernelCatalog catalog =
        testing::FakeKernels({"F", "G", "Gelu", "Selu", "SplitToSequence", "SequenceAt"});
    // The stand-in would trust a node's inputs, as the real evaluator does not.
    catalog.evaluate = [](const Node&, std::span<const Tensor>) {
      return absl::UnimplementedError("nothing is evaluated");
    };
    return catalog;
  }());
  return *kernels;
}

bool Imports(std::string_view model, const KernelCatalog& kernels) {
  const absl::StatusOr<Graph> graph = ImportOnnxBytes(model, kernels);
  if (graph.ok()) CHECK_OK(DecodeGraph(EncodeGraph(*graph)));
  return graph.ok();
}

}  // namespace weft::fuzz
