#ifndef PLUGINS_CUDA_DEVICE_CODE_FATBIN_H_
#define PLUGINS_CUDA_DEVICE_CODE_FATBIN_H_

#include <string_view>

namespace weft::cuda {

// What nvcc made of kernels.cu.
std::string_view Fatbin();

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_FATBIN_H_
