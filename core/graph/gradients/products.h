#ifndef CORE_GRAPH_GRADIENTS_PRODUCTS_H_
#define CORE_GRAPH_GRADIENTS_PRODUCTS_H_

#include "core/graph/gradients/backward.h"

namespace weft::gradients {

// The transpose of a gradient that a product's rule wrote, as another Gemm, which needs no copy.
// kNoValue for any other gradient.
ValueId TransposeProduct(Backward& b, ValueId gradient);

}  // namespace weft::gradients

#endif  // CORE_GRAPH_GRADIENTS_PRODUCTS_H_
