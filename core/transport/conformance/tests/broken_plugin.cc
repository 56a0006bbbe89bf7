// A plugin that is broken on purpose. It is the transport in the file that the setting `inner`
// names, with the fault that the setting `fault` names.
//
// It works on the C tables, since the C++ face rules some of these faults out.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/transport/sdk/abi.h"
#include "core/transport/sdk/marshal.h"

namespace {

namespace abi = weft::plugin::abi;

// A process has one instance at a time.
std::string fault;
WeftTransport inner;
WeftTransport outer;

// A WeftCallback and its context, for a function that is called once.
template <typename Function>
std::pair<WeftCallback, void*> Once(Function function) {
  return {[](void* context, const WeftStatus* error, const char*, size_t) {
            (*std::unique_ptr<Function>(static_cast<Function*>(context)))(error);
          },
          new Function(std::move(function))};
}

WeftTensorView Moved(const WeftTensorView* view) {
  WeftTensorView moved = *view;
  if (fault == "short_copy" && moved.size > 4096) --moved.size;
  return moved;
}

void Offer(void* self, uint64_t peer, uint64_t id, const WeftTensorView* source, WeftCallback done,
           void* context) {
  if (fault == "leaked_pin") mlock(source->data, source->size / 2);
  if (fault == "leaked_descriptor" && dup(STDIN_FILENO) < 0) std::abort();
  const WeftTensorView view = Moved(source);
  inner.transport_options_from_tensor(self, peer, id, &view, done, context);
}

void Fetch(void* self, uint64_t peer, uint64_t id, const WeftTensorView* destination,
           const char* options, size_t options_size, WeftCallback done, void* context) {
  const WeftTensorView view = Moved(destination);
  const auto finished = std::make_shared<std::promise<void>>();
  const auto [callback, state] = Once([=](const WeftStatus* error) {
    if (fault == "overrun" && view.size > 0) static_cast<char*>(view.data)[view.size] = 0;
    const bool is_lost = fault == "lost_completion" && id == 1234;
    if (fault != "early_done" && !is_lost) done(context, error, nullptr, 0);
    if (fault == "double_done") done(context, error, nullptr, 0);
    finished->set_value();
  });
  inner.tensor_from_transport_options(self, peer, id, &view, options, options_size, callback,
                                      state);
  if (fault == "early_done") done(context, nullptr, nullptr, 0);
  if (fault == "blocking") finished->get_future().wait();
  if (fault == "slow_call") sleep(1);
}

void Release(void* self, uint64_t peer, uint64_t id, WeftCallback done, void* context) {
  if (fault == "crash") raise(SIGKILL);
  if (fault == "exit") _exit(0);
  if (fault == "early_release") return done(context, nullptr, nullptr, 0);
  inner.release(self, peer, id, done, context);
}

void Connect(void* self, const WeftPeerInfo* peer, WeftCallback done, void* context) {
  if (fault == "no_connection") {
    return abi::Call(done, context, {weft::plugin::Code::kUnavailable, "the cable is out"});
  }
  inner.connect(self, peer, done, context);
}

std::string Setting(const WeftEnvironment* host, std::string_view name) {
  abi::Reply reply;
  host->setting(host->self, name.data(), name.size(), &abi::Reply::Store, &reply);
  return reply.data;
}

const WeftTransport* Create(void*, const WeftEnvironment* host, WeftCallback reply, void* context) {
  fault = Setting(host, "fault");
  if (fault == "crash_in_create") raise(SIGKILL);
  if (fault == "stop_in_create") raise(SIGSTOP);
  if (fault == "crash_at_exit") std::atexit([] { raise(SIGKILL); });
  std::puts("This must not get into the command's JSON.");
  std::fflush(stdout);

  void* library = dlopen(Setting(host, "inner").c_str(), RTLD_NOW);
  if (library == nullptr) std::abort();
  const WeftPlugin* plugin = reinterpret_cast<decltype(&WeftGetTransportPlugin)>(
      dlsym(library, WEFT_TRANSPORT_ENTRY_SYMBOL))();
  outer = inner = *plugin->create(plugin->self, host, reply, context);
  outer.connect = Connect;
  outer.transport_options_from_tensor = Offer;
  outer.tensor_from_transport_options = Fetch;
  outer.release = Release;
  return &outer;
}

}  // namespace

const WeftPlugin* WeftGetTransportPlugin() {
  static const WeftPlugin kPlugin = {
      sizeof kPlugin, WEFT_TRANSPORT_ABI_VERSION, 1, "broken", nullptr, Create};
  return &kPlugin;
}
