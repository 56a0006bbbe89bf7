// How a transport shows its twin that it knows the pair's secret, without sending that.

#ifndef PLUGINS_SUPPORT_PROOF_H_
#define PLUGINS_SUPPORT_PROOF_H_

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

namespace weft::plugin {

inline constexpr size_t kProofSize = 32;

// Whoever checks a proof picks one of these for it, so that no earlier proof will do.
using Nonce = std::array<char, 16>;
Nonce NewNonce();

// HMAC-SHA256 of `claims`, which should name the transport, the connection, the end that speaks and
// a Nonce. A proof is then good for nothing else.
std::string Prove(std::string_view secret, std::initializer_list<std::string_view> claims);

// Takes as long wherever they differ.
bool IsSameProof(std::string_view shown, std::string_view expected);

}  // namespace weft::plugin

#endif  // PLUGINS_SUPPORT_PROOF_H_
