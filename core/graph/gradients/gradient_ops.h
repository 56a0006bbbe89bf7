// The operators that gradient rules use besides ONNX's, at version 1 of the internal domain.
//
// dY is the gradient of the forward operator's output, and `shape` is the shape of the result. Each
// has the attributes of its forward operator. All numbers are float32.

#ifndef CORE_GRAPH_GRADIENTS_GRADIENT_OPS_H_
#define CORE_GRAPH_GRADIENTS_GRADIENT_OPS_H_

namespace weft::gradients {

// (from, to), two shapes: the axes of `to` along which broadcasting stretches `from`.
inline constexpr char kBroadcastAxes[] = "BroadcastAxes";

// (dY, indices, shape): zeros, to which dY is added where it was read from, in order.
inline constexpr char kGatherGradient[] = "GatherGradient";
inline constexpr char kGatherElementsGradient[] = "GatherElementsGradient";
inline constexpr char kGatherNdGradient[] = "GatherNDGradient";

// (dY, X).
inline constexpr char kGeluGradient[] = "GeluGradient";

// (dY, Y). With the flag, it works over all the axes from "axis" on, as before opset 13.
inline constexpr char kSoftmaxGradient[] = "SoftmaxGradient";
inline constexpr char kFlatten[] = "flatten";

// (dY, X, scale?): the gradient of X. The scale has an element for each one that is normalised.
inline constexpr char kLayerNormGradient[] = "LayerNormalizationGradient";
// (dY, X): dY times the normalised X, whose sum is the gradient of the scale.
inline constexpr char kLayerNormScaleTerms[] = "LayerNormalizationScaleTerms";

// In the rest, X, dY and X's gradient have their channels last, though `shape` has them first.

// (dY, W, shape) and (dY, X, shape).
inline constexpr char kConvInputGradient[] = "ConvInputGradient";
inline constexpr char kConvWeightGradient[] = "ConvWeightGradient";

// (dY, X). The first of equal maxima takes all. With no kernel_shape, the pool is global.
inline constexpr char kMaxPoolGradient[] = "MaxPoolGradient";
// (dY, shape).
inline constexpr char kAveragePoolGradient[] = "AveragePoolGradient";

}  // namespace weft::gradients

#endif  // CORE_GRAPH_GRADIENTS_GRADIENT_OPS_H_
