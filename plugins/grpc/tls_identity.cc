#include "plugins/grpc/tls_identity.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "plugins/support/system.h"

namespace weft::plugin::rpc {
namespace {

// Several times the size of all the public authorities together.
constexpr size_t kMaxFileSize = kMiB;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

using Certificates = std::vector<std::shared_ptr<X509>>;

// Text in memory, as OpenSSL reads and writes it.
class Text {
 public:
  explicit Text(std::string_view text = "") {
    BIO_write(bio(), text.data(), static_cast<int>(text.size()));
    BIO_set_mem_eof_return(bio(), 0);
  }

  BIO* bio() const { return bio_.get(); }
  std::string str() const {
    char* data = nullptr;
    const size_t size = BIO_get_mem_data(bio(), &data);
    return {data, size};
  }

 private:
  const std::shared_ptr<BIO> bio_{BIO_new(BIO_s_mem()), BIO_free};
};

struct File {
  Status Error(const std::string& problem) const {
    ERR_clear_error();
    return {Code::kInvalidArgument, std::string("the TLS ") + role + " " + path + " " + problem};
  }

  const char* role;
  std::string path;
};

std::string LastReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

Status Read(const File& file, std::string* text) {
  const Descriptor input(open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
  ssize_t count = input.is_open() ? 1 : -1;
  for (char buffer[4096]; count > 0 && text->size() <= kMaxFileSize;) {
    count = read(input.get(), buffer, sizeof buffer);
    if (count > 0) text->append(buffer, count);
  }
  if (count < 0) return file.Error("cannot be read: " + std::generic_category().message(errno));
  if (count > 0) return file.Error("is larger than 1 MiB, which no PEM file is");
  // Files that were joined have one at each seam, where it would hide a certificate from OpenSSL.
  for (size_t at = 0; (at = text->find(kByteOrderMark, at)) != std::string::npos;) {
    text->replace(at, kByteOrderMark.size(), "\n\n\n");
  }
  return {};
}

Status ReadCertificates(const File& file, Certificates* certificates, std::string* pem) {
  std::string text;
  if (Status status = Read(file, &text); !status.ok()) return status;
  const Text input(text);
  const Text output;
  // The empty password keeps OpenSSL from asking the terminal for one.
  char password[] = "";
  while (X509* next = PEM_read_bio_X509(input.bio(), nullptr, nullptr, password)) {
    certificates->emplace_back(next, X509_free);
    PEM_write_bio_X509(output.bio(), next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return file.Error("is damaged: " + LastReason());
  }
  if (certificates->empty()) {
    return file.Error("holds no certificate in PEM form, from \"-----BEGIN CERTIFICATE-----\"");
  }
  ERR_clear_error();
  *pem = output.str();
  return {};
}

Status ReadKey(const File& file, std::shared_ptr<EVP_PKEY>* key, std::string* pem) {
  std::string text;
  if (Status status = Read(file, &text); !status.ok()) return status;
  bool is_encrypted = false;
  const auto on_password_needed = [](char*, int, int, void* flag) {
    *static_cast<bool*>(flag) = true;
    return -1;
  };
  key->reset(PEM_read_bio_PrivateKey(Text(text).bio(), nullptr, on_password_needed, &is_encrypted),
             EVP_PKEY_free);
  if (is_encrypted) return file.Error("needs a password; remove it with `openssl pkey`");
  if (*key == nullptr) return file.Error("holds no private key in PEM form");
  const Text output;
  PEM_write_bio_PrivateKey(output.bio(), key->get(), nullptr, nullptr, 0, nullptr, nullptr);
  *pem = output.str();
  return {};
}

std::string Date(const ASN1_TIME* time) {
  const Text text;
  ASN1_TIME_print_ex(text.bio(), time, ASN1_DTFLGS_ISO8601);
  return text.str();
}

// Does as a peer with the same authority would.
Status Verify(const TlsIdentity& identity, int purpose) {
  const File file = {"certificate", identity.certificate_file};
  SSL_CTX* const context = identity.context.get();
  X509* const ours = SSL_CTX_get0_certificate(context);
  STACK_OF(X509)* intermediates = nullptr;
  SSL_CTX_get0_chain_certs(context, &intermediates);
  const std::shared_ptr<X509_STORE_CTX> check(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  if (X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context), ours, intermediates) != 1 ||
      X509_STORE_CTX_set_purpose(check.get(), purpose) != 1) {
    return file.Error("cannot be checked: " + LastReason());
  }
  if (X509_verify_cert(check.get()) == 1) return {};

  const X509* culprit = X509_STORE_CTX_get_current_cert(check.get());
  const std::string subject =
      X509_STORE_CTX_get_error_depth(check.get()) == 0 ? "" : "is signed by one that ";
  switch (const int error = X509_STORE_CTX_get_error(check.get())) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return file.Error(subject + "expired at " + Date(X509_get0_notAfter(culprit)) + "; renew it");
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return file.Error(subject + "is not valid until " + Date(X509_get0_notBefore(culprit)) +
                        "; check this machine's clock");
    case X509_V_ERR_INVALID_PURPOSE:
      return file.Error(purpose == X509_PURPOSE_SSL_SERVER
                            ? "is not for a host that listens; its usage must allow serverAuth"
                            : "is not for a host that dials; its usage must allow clientAuth");
    default:
      return file.Error("is not signed by the authority in " + identity.authority_file + " (" +
                        X509_verify_cert_error_string(error) + ")");
  }
}

Status Fill(const File& certificate, const File& key_file, const File& authority,
            TlsIdentity& identity) {
  Certificates chain;
  Certificates authorities;
  std::shared_ptr<EVP_PKEY> key;
  Status status = ReadCertificates(certificate, &chain, &identity.chain);
  if (status.ok()) status = ReadKey(key_file, &key, &identity.key);
  if (status.ok()) status = ReadCertificates(authority, &authorities, &identity.authorities);
  if (!status.ok()) return status;
  if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
    return key_file.Error("is not the key of the first certificate in " + certificate.path);
  }

  identity.context.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* const context = identity.context.get();
  bool usable = context != nullptr && SSL_CTX_use_certificate(context, chain.front().get()) == 1 &&
                SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  }
  if (!usable) return certificate.Error("cannot be used: " + LastReason());
  X509_STORE* const store = SSL_CTX_get_cert_store(context);
  for (const auto& trusted : authorities) X509_STORE_add_cert(store, trusted.get());
  // As in gRPC, the authority need not be a root.
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  return Verify(identity, X509_PURPOSE_SSL_CLIENT);
}

}  // namespace

Status TlsIdentity::Load(Environment& environment, std::shared_ptr<const TlsIdentity>* identity) {
  const File files[] = {{"certificate", environment.Setting("tls_cert").value_or("")},
                        {"key", environment.Setting("tls_key").value_or("")},
                        {"authority", environment.Setting("tls_ca").value_or("")}};
  const auto& [certificate, key, authority] = files;
  if (certificate.path.empty() && key.path.empty() && authority.path.empty()) return {};
  for (const File& file : files) {
    if (!file.path.empty()) continue;
    return {Code::kInvalidArgument,
            std::string("TLS needs grpc.tls_cert, grpc.tls_key and grpc.tls_ca, but no ") +
                file.role + " was given"};
  }
  // OpenSSL's exit handler would free what gRPC's threads may still be using.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  auto loaded = std::make_shared<TlsIdentity>(
      TlsIdentity{.certificate_file = certificate.path, .authority_file = authority.path});
  if (Status status = Fill(certificate, key, authority, *loaded); !status.ok()) return status;
  *identity = std::move(loaded);
  return {};
}

Status TlsIdentity::CheckForListening() const { return Verify(*this, X509_PURPOSE_SSL_SERVER); }

}  // namespace weft::plugin::rpc
