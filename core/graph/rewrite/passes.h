// The passes of Optimize. Each takes a valid graph and leaves one, in linear time. One that cannot
// prove a rewrite right leaves the nodes alone, so none can fail.

#ifndef CORE_GRAPH_REWRITE_PASSES_H_
#define CORE_GRAPH_REWRITE_PASSES_H_

#include "core/graph/graph.h"

namespace weft::rewrite {

// Drops the pure nodes and the weights that nothing reads.
void RemoveDeadCode(Graph& graph, const KernelCatalog& kernels);

// Skips Identity nodes, and merges equal small weights and pure nodes that repeat one another.
void MergeCommonSubexpressions(Graph& graph, const KernelCatalog& kernels);

// Turns the outputs of pure nodes whose inputs are weights into weights, unless that would take
// much more memory. A node that fails stays, so that the step reports it.
void FoldConstants(Graph& graph, const KernelCatalog& kernels);

// Makes a product read a weight transposed, in place of reading its transpose.
void AbsorbWeightTransposes(Graph& graph, const KernelCatalog& kernels);

// Tells products not to pack a weight that other nodes read too.
void MarkSharedWeights(Graph& graph, const KernelCatalog& kernels);

// Makes products, convolutions and Gather read a quantised weight as it is.
void FuseQuantized(Graph& graph, const KernelCatalog& kernels);

// Scales the weights of a Conv by the BatchNormalization after it.
void FoldBatchNorm(Graph& graph, const KernelCatalog& kernels);

// Each finds the spellings that exporters have for its operator.
void FuseGelu(Graph& graph, const KernelCatalog& kernels);
void FuseLayerNorm(Graph& graph, const KernelCatalog& kernels);
void FuseAttention(Graph& graph, const KernelCatalog& kernels);

// Keeps the channels last from each Conv on, through the nodes that allow it. Every original value
// keeps its layout: what still reads one gets a converted copy.
void UseChannelsLast(Graph& graph, const KernelCatalog& kernels);

// Moves additions and activations into the product or the convolution before them.
void FuseEpilogues(Graph& graph, const KernelCatalog& kernels);

}  // namespace weft::rewrite

#endif  // CORE_GRAPH_REWRITE_PASSES_H_
