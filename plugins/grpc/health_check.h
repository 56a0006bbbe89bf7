// gRPC's standard health check. Only network.cc includes this, to compile gRPC's headers once.
//
// gRPC's own implementation is switched on for a whole process, and would bypass Strangers.

#ifndef PLUGINS_GRPC_HEALTH_CHECK_H_
#define PLUGINS_GRPC_HEALTH_CHECK_H_

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/support/byte_buffer.h>

#include <string>
#include <string_view>

#include "plugins/grpc/call_stream.h"

namespace weft::plugin::rpc {

// Answers one call, and deletes itself.
class HealthCheck final : public grpc::ServerGenericBidiReactor {
 public:
  static constexpr std::string_view kService = "/grpc.health.v1.Health/";
  static constexpr std::string_view kMethod = "/grpc.health.v1.Health/Check";

  explicit HealthCheck(bool serving) : serving_(serving) { StartRead(&buffer_); }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish({grpc::StatusCode::INVALID_ARGUMENT, "the call has no request"});
    if (NamesAService(SliceReader(buffer_))) {
      return Finish({grpc::StatusCode::NOT_FOUND, "leave the service's name empty"});
    }
    const std::string_view answer = serving_ ? kServing : kNotServing;
    SliceWriter response;
    response.Append(answer.data(), answer.size());
    response.MoveTo(buffer_);
    StartWriteAndFinish(&buffer_, {}, grpc::Status::OK);
  }

  void OnDone() override { delete this; }

 private:
  // The request and the response have one field each, so a stranger's bytes need no parser.
  static constexpr std::string_view kEmptyName{"\x0a\x00", 2};
  static constexpr std::string_view kServing = "\x08\x01";
  static constexpr std::string_view kNotServing = "\x08\x02";

  static bool NamesAService(SliceReader request) {
    if (request.remaining() == 0) return false;
    std::string field(kEmptyName.size(), '\0');
    return !request.Read(field.data(), field.size()) || field != kEmptyName;
  }

  const bool serving_;
  grpc::ByteBuffer buffer_;
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_HEALTH_CHECK_H_
