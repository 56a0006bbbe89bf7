#include "plugins/grpc/tls_probe.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <cerrno>
#include <chrono>
#include <optional>
#include <utility>

namespace weft::plugin::rpc {
namespace {

constexpr std::chrono::seconds kPatience(5);
constexpr unsigned char kHttp2[] = {2, 'h', '2'};

// OpenSSL sees only memory, since its own writes to a socket could raise SIGPIPE.
class Probe : public std::enable_shared_from_this<Probe> {
 public:
  Probe(SocketLoop& loop, std::shared_ptr<TcpSocket> socket, std::shared_ptr<const TlsIdentity> tls,
        Callback<std::string> done)
      : loop_(loop), socket_(std::move(socket)), tls_(std::move(tls)), done_(std::move(done)) {}

  void Start() {
    const std::shared_ptr<SSL_CTX> context =
        tls_ ? tls_->context : std::shared_ptr<SSL_CTX>(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    ssl_.reset(SSL_new(context.get()), SSL_free);
    if (ssl_ == nullptr) return done_("");
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(ssl_.get(), kHttp2, sizeof kHttp2);
    SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(ssl_.get());
    Advance();
  }

 private:
  void Advance() {
    char buffer[16 * 1024];
    const ssize_t count = recv(socket_->descriptor(), buffer, sizeof buffer, 0);
    const bool hung_up = count == 0 || (count < 0 && errno != EAGAIN);
    if (count > 0) BIO_write(SSL_get_rbio(ssl_.get()), buffer, static_cast<int>(count));
    std::optional<std::string> verdict = Judge(hung_up);
    ERR_clear_error();
    if (verdict) return done_(*std::move(verdict));

    // A new socket has room for a handshake.
    for (int size = 0; (size = BIO_read(SSL_get_wbio(ssl_.get()), buffer, sizeof buffer)) > 0;) {
      send(socket_->descriptor(), buffer, size, MSG_NOSIGNAL);
    }
    loop_.Watch(socket_, POLLIN, kPatience, [self = shared_from_this()](bool ready) {
      ready ? self->Advance() : self->done_("");
    });
  }

  // Null until more has been heard.
  std::optional<std::string> Judge(bool hung_up) {
    char first = 0;
    const int result = SSL_read(ssl_.get(), &first, 1);
    // A listener that takes us begins HTTP/2.
    if (result > 0) return "";
    const bool wants_more = SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ;
    if (!wants_more || hung_up) return Blame();
    has_shown_certificate_ = SSL_is_init_finished(ssl_.get()) == 1;
    return std::nullopt;
  }

  std::string Blame() const {
    if (const auto error = SSL_get_verify_result(ssl_.get()); error != X509_V_OK) {
      if (tls_ == nullptr) return "it requires TLS; give --tls-cert, --tls-key and --tls-ca";
      return "its TLS certificate is not trusted by the authority in " + tls_->authority_file +
             " (" + X509_verify_cert_error_string(error) + ")";
    }
    if (tls_ == nullptr) return "";
    // In TLS 1.3 our handshake is over before the listener has looked at our certificate.
    if (has_shown_certificate_) {
      return "it refused the TLS certificate " + tls_->certificate_file +
             ", which must be current, and signed by the authority in its own --tls-ca";
    }
    if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER) {
      return "it does not use TLS, but this host does; give both the --tls flags, or neither";
    }
    return "";
  }

  SocketLoop& loop_;
  const std::shared_ptr<TcpSocket> socket_;
  const std::shared_ptr<const TlsIdentity> tls_;
  Callback<std::string> done_;
  std::shared_ptr<SSL> ssl_;
  bool has_shown_certificate_ = false;
};

}  // namespace

void ProbeTls(SocketLoop& loop, const HostPort& address, std::shared_ptr<const TlsIdentity> tls,
              Callback<std::string> done) {
  loop.Connect(address, [&loop, tls = std::move(tls), done = std::move(done)](
                            const Status& status, std::shared_ptr<TcpSocket> socket) mutable {
    if (!status.ok()) return done("");
    std::make_shared<Probe>(loop, std::move(socket), std::move(tls), std::move(done))->Start();
  });
}

}  // namespace weft::plugin::rpc
