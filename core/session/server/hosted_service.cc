#include "core/session/hosted_service.h"

#include "absl/base/no_destructor.h"

namespace weft::internal {
namespace {

// Filled before main, and only read afterwards.
std::map<std::string, ServiceProvider>& Providers() {
  static absl::NoDestructor<std::map<std::string, ServiceProvider>> providers;
  return *providers;
}

}  // namespace

bool RegisterService(std::string_view name, ServiceProvider provider) {
  Providers()[std::string(name)] = provider;
  return true;
}

ServiceFactories OpenServices(WorkerResources& resources) {
  ServiceFactories factories;
  for (const auto& [name, provider] : Providers()) factories[name] = provider(resources);
  return factories;
}

}  // namespace weft::internal
