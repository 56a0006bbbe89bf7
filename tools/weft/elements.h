#ifndef TOOLS_WEFT_ELEMENTS_H_
#define TOOLS_WEFT_ELEMENTS_H_

#include <cstdint>
#include <string>

#include "core/tensorweft.h"

namespace weft::cli {

// A long double holds every element of every type exactly.
long double ElementAt(const Tensor& tensor, int64_t i);

std::string FormatElement(DType dtype, long double value);

bool IsFloat(DType dtype);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_ELEMENTS_H_
