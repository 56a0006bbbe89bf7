// A device plugin on simulated GPUs. Linking it registers it, in worker processes too. It is also
// built as a file, for the command to load.
//
// It has kernels for float32 Add and Mul, whose second operand repeats, and for Reshape to sizes
// that are all given. Its Sqrt breaks the device, late, as an illegal address would.

#ifndef CORE_SESSION_TESTS_TEST_DEVICE_H_
#define CORE_SESSION_TESTS_TEST_DEVICE_H_

namespace weft::testing {

inline constexpr char kTestDevice[] = "simulated";
inline constexpr int kTestDeviceCount = 3;

}  // namespace weft::testing

#endif  // CORE_SESSION_TESTS_TEST_DEVICE_H_
