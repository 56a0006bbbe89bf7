#ifndef CORE_TRANSPORT_EXPORTED_ENVIRONMENT_H_
#define CORE_TRANSPORT_EXPORTED_ENVIRONMENT_H_

#include <vector>

#include "core/transport/sdk/abi.h"
#include "core/transport/sdk/transport.h"

namespace weft {

// An Environment, as the table that a plugin gets.
class ExportedEnvironment {
 public:
  // `environment` must outlive this.
  explicit ExportedEnvironment(plugin::Environment& environment);
  ExportedEnvironment(const ExportedEnvironment&) = delete;
  ExportedEnvironment& operator=(const ExportedEnvironment&) = delete;

  const WeftEnvironment* table() const { return &table_; }

 private:
  static plugin::Environment& Host(void* self);
  static plugin::Devices& Gpus(void* self);
  static WeftDevices DevicesTable();
  WeftEnvironment HostTable();

  plugin::Environment& environment_;
  std::vector<plugin::DeviceInfo> gpus_;
  const WeftDevices devices_ = DevicesTable();
  WeftEnvironment table_ = HostTable();
};

}  // namespace weft

#endif  // CORE_TRANSPORT_EXPORTED_ENVIRONMENT_H_
