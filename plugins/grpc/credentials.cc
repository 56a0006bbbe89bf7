#include "plugins/grpc/credentials.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <climits>
#include <vector>

#include "absl/log/check.h"

namespace weft::plugin::rpc {
namespace {

namespace experimental = grpc::experimental;

// These only store what they are given. Going on without it would mean trusting the system's roots.
std::shared_ptr<experimental::CertificateProviderInterface> ProviderOf(const TlsIdentity& tls) {
  auto provider = std::make_shared<experimental::InMemoryCertificateProvider>();
  CHECK_OK(provider->UpdateRoot(tls.authorities));
  CHECK_OK(provider->UpdateIdentityKeyCertPair(
      std::vector{experimental::IdentityKeyOrSignerCertPair{tls.key, tls.chain}}));
  return provider;
}

}  // namespace

std::shared_ptr<grpc::Channel> ChannelOver(int descriptor, const TlsIdentity* tls,
                                           grpc::ChannelArguments arguments) {
  if (tls == nullptr) return grpc::CreateCustomInsecureChannelFromFd("weft", descriptor, arguments);
  const auto provider = ProviderOf(*tls);
  experimental::TlsChannelCredentialsOptions options;
  options.set_root_certificate_provider(provider);
  options.set_identity_certificate_provider(provider);
  options.set_min_tls_version(TLS1_3);
  // The chain is verified all the same. These two only leave out the check of the name.
  options.set_certificate_verifier(std::make_shared<experimental::NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  // When to give up, and when to dial again, is for us to decide.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, INT_MAX);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, INT_MAX);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return experimental::CreateChannelFromFd(descriptor, experimental::TlsCredentials(options),
                                           arguments);
}

std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(const TlsIdentity* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  const auto provider = ProviderOf(*tls);
  auto options = experimental::TlsServerCredentialsOptions::Create(provider).value();
  options.set_root_certificate_provider(provider);
  options.set_min_tls_version(TLS1_3);
  options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return experimental::TlsServerCredentials(options);
}

}  // namespace weft::plugin::rpc
