#include "plugins/cuda/device_code/fatbin.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "weft_fatbin_begin: .incbin \"" WEFT_FATBIN_PATH
    "\"\n"
    "weft_fatbin_end:\n"
    ".popsection\n");

extern "C" __attribute__((visibility("hidden"))) const char weft_fatbin_begin[], weft_fatbin_end[];

namespace weft::cuda {

std::string_view Fatbin() { return {weft_fatbin_begin, weft_fatbin_end}; }

}  // namespace weft::cuda
