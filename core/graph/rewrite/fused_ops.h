// The operators that Optimize makes, at version 1 of the internal domain.
//
// Each computes what the nodes that it replaces would, for operands of any shape that those accept,
// but for the order of rounding. It bears the name of the costliest of them, so that errors and
// traces point into the model. All work on float32, and `+` and `*` broadcast both ways.
//
// MatMul(A, B, bias?, addend?) = activation(A B + bias) + addend
//   With transB, B has rank 2 and is read transposed.
// Gemm(A, B, C?, addend?) = activation(ONNX's Gemm) + addend
//
// LayerNormalization(X, scale, bias?) = (X - mean) / sqrt(variance + epsilon) * scale + bias
//
// Attention(Q, K, V, mask?) = Softmax(scale * Q K + mask) V
//   Q, K, V and the result are first transposed by their permutations, if they have one. `axis` and
//   kSoftmaxOpset are those of the Softmax.
//
// ChannelsLast(X) turns [N,C,...] into [N,...,C], and ChannelsFirst(X) turns it back. Below rank 3
// they change nothing. These have ONNX's attributes, and their X, addend and result have the
// channels last:
//   Conv(X, W, B?, addend?) = activation(ONNX's Conv + addend)
//   MaxPool(X), AveragePool(X), GlobalMaxPool(X), GlobalAveragePool(X)
//
// These take int8 or uint8 A and B, and sum their products exactly. B's scale and zero point may
// have an entry for each column or filter, and the bias has. QuantizedMatMul has transB as above,
// and QuantizedConv has ONNX's attributes and layout:
//   QuantizedMatMul, QuantizedConv(A, B, a_scale, b_scale, a_zero?, b_zero?, bias?)
//       = (A - a_zero) (B - b_zero) * a_scale * b_scale + bias

#ifndef CORE_GRAPH_REWRITE_FUSED_OPS_H_
#define CORE_GRAPH_REWRITE_FUSED_OPS_H_

namespace weft::fused {

inline constexpr int kOpset = 1;

inline constexpr char kAttention[] = "Attention";
inline constexpr char kChannelsFirst[] = "ChannelsFirst";
inline constexpr char kChannelsLast[] = "ChannelsLast";
inline constexpr char kQuantizedConv[] = "QuantizedConv";
inline constexpr char kQuantizedMatMul[] = "QuantizedMatMul";

// Inputs of MatMul, Gemm and Conv.
inline constexpr int kBiasInput = 2;
inline constexpr int kAddendInput = 3;

// Their string attribute, and its values.
inline constexpr char kActivation[] = "activation";
inline constexpr char kRelu[] = "relu";
inline constexpr char kGeluErf[] = "gelu_erf";
inline constexpr char kGeluTanh[] = "gelu_tanh";

// A flag of MatMul and Gemm: other nodes read the weight B too, so a packed copy would be a second.
inline constexpr char kSharedWeight[] = "shared_weight";

// Attributes of Attention.
inline constexpr const char* kOperandPermutations[] = {"q_perm", "k_perm", "v_perm"};
inline constexpr char kResultPermutation[] = "result_perm";
inline constexpr char kScale[] = "scale";
inline constexpr char kSoftmaxOpset[] = "softmax_opset";
inline constexpr char kZeroNans[] = "zero_nans";  // A flag: probabilities that are NaN become 0.

}  // namespace weft::fused

#endif  // CORE_GRAPH_REWRITE_FUSED_OPS_H_
