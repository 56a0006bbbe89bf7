#include "core/comm/gate.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <utility>

#include "core/base/status.h"
#include "core/comm/wire.h"

namespace weft::comm {
namespace {

constexpr uint32_t kMagic = 0x74666577;  // "weft"
constexpr size_t kNonceSize = 16;

// With these, no proof can serve the other role, or give away the secret.
constexpr std::string_view kCallersProof = "tensorweft: the caller's proof";
constexpr std::string_view kListenersProof = "tensorweft: the listener's proof";
constexpr std::string_view kPairsSecret = "tensorweft: the pair's secret";

// Empty if OpenSSL fails.
std::string Hmac(std::string_view key, std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  const bool ok = HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                       reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                       reinterpret_cast<unsigned char*>(digest.data()), nullptr) != nullptr;
  return ok ? digest : "";
}

// By default OpenSSL frees its tables at exit, when our threads may still be answering callers. The
// first HMAC fills those tables, in ways that ThreadSanitizer cannot follow from another thread.
bool StartOpenSsl() {
  static const bool started =
      OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 && !Hmac("key", "text").empty();
  return started;
}

absl::Status CheckTokens(bool listener_has_one, bool caller_has_one) {
  if (listener_has_one == caller_has_one) return absl::OkStatus();
  return absl::UnauthenticatedError(
      listener_has_one ? "it needs a token, and the caller has none; give the caller the same one, "
                         "with WEFT_TOKEN or a token file"
                       : "it has no token, and the caller has one; give it the same one, with "
                         "WEFT_TOKEN or a token file, or give the caller none");
}

}  // namespace

std::string Gate::Knock() {
  is_caller_ = true;
  state_ = State::kAwaitingChallenge;
  nonces_ = RandomBytes(kNonceSize);
  std::string message = Encode(Control::kKnock);
  Writer writer(message);
  writer.Put<uint32_t>(kMagic).Put<uint32_t>(kProtocolVersion);
  writer.Put<bool>(!token_.empty()).PutBytes(nonces_);
  return message;
}

Gate::Step Gate::Hear(Control type, std::string_view body) {
  absl::StatusOr<std::string> reply = Advance(type, body);
  if (reply.ok()) return {.reply = *std::move(reply)};
  state_ = State::kShut;
  return {is_caller_ ? "" : Encode(Control::kRefusal, reply.status()), reply.status()};
}

absl::StatusOr<std::string> Gate::Advance(Control type, std::string_view body) {
  if (type == Control::kKnock && state_ == State::kAwaitingKnock) return OnKnock(body);
  if (type == Control::kChallenge && state_ == State::kAwaitingChallenge) return OnChallenge(body);
  if (type == Control::kProof && state_ == State::kAwaitingProof) return OnProof(body);
  if (type == Control::kRefusal && is_caller_) {
    if (absl::Status reason = DecodeStatus(body); !reason.ok()) return reason;
  }
  return absl::FailedPreconditionError(
      absl::StrCat(is_caller_ ? "it" : "the caller", " does not speak Tensorweft's protocol"));
}

absl::StatusOr<std::string> Gate::OnKnock(std::string_view body) {
  Reader reader(body);
  if (reader.Get<uint32_t>() != kMagic) return InvalidArgument("the caller is not Tensorweft");
  if (const auto version = reader.Get<uint32_t>(); version != kProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it speaks protocol version ", kProtocolVersion, ", and the caller ", version,
                     "; run the same release of Tensorweft on both"));
  }
  const bool caller_has_token = reader.GetFlag();
  const std::string_view theirs = reader.GetBytes();
  if (theirs.size() != kNonceSize || !reader.empty()) {
    return InvalidArgument("the caller's first message is malformed");
  }
  WEFT_RETURN_IF_ERROR(CheckTokens(!token_.empty(), caller_has_token));

  const std::string ours = RandomBytes(kNonceSize);
  nonces_ = absl::StrCat(theirs, ours);
  state_ = State::kAwaitingProof;
  if (token_.empty()) Open(nonces_);
  return Encode(Control::kChallenge, ours);
}

absl::StatusOr<std::string> Gate::OnChallenge(std::string_view body) {
  if (body.size() != kNonceSize) return absl::FailedPreconditionError("its challenge is malformed");
  nonces_.append(body);
  if (token_.empty()) {
    Open(nonces_);
    return "";
  }
  state_ = State::kAwaitingProof;
  WEFT_ASSIGN_OR_RETURN(const std::string proof, Sign(kCallersProof));
  return Encode(Control::kProof, proof);
}

absl::StatusOr<std::string> Gate::OnProof(std::string_view body) {
  WEFT_ASSIGN_OR_RETURN(const std::string callers, Sign(kCallersProof));
  WEFT_ASSIGN_OR_RETURN(const std::string listeners, Sign(kListenersProof));
  const std::string& expected = is_caller_ ? listeners : callers;
  if (body.size() != expected.size() ||
      CRYPTO_memcmp(body.data(), expected.data(), expected.size()) != 0) {
    return absl::UnauthenticatedError(
        is_caller_ ? "it failed to prove that it has the token, and may be an impostor"
                   : "its token differs from the caller's; give both the same one");
  }
  WEFT_ASSIGN_OR_RETURN(std::string secret, Sign(kPairsSecret));
  Open(std::move(secret));
  return is_caller_ ? "" : Encode(Control::kProof, listeners);
}

absl::StatusOr<std::string> Gate::Sign(std::string_view label) const {
  std::string digest = StartOpenSsl() ? Hmac(token_, absl::StrCat(label, nonces_)) : "";
  if (digest.empty()) return absl::InternalError("OpenSSL cannot compute HMAC-SHA256");
  return digest;
}

void Gate::Open(std::string secret) {
  secret_ = std::move(secret);
  state_ = State::kOpen;
}

}  // namespace weft::comm
