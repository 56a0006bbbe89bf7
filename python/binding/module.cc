#include "python/binding/binding.h"

namespace weft::python {

NB_MODULE(_core, module) {
  // Daemon threads hold on to their objects past the end.
  nb::set_leak_warnings(false);
  InstallWaitHook();

  module.attr("VERSION") = kVersion;
  module.def("begin_exit", BeginExit);
  module.def("await_other_threads", AwaitOtherThreads);
  BindErrors(module);
  BindTensor(module);
  BindDLPack(module);
  BindFuture(module);
  BindCluster(module);
  BindGroup(module);
  BindSession(module);
  BindTraining(module);
}

}  // namespace weft::python
