#include "tools/fuzz/fuzzer.h"

#include "absl/base/no_destructor.h"

namespace weft::fuzz {

std::map<std::string, Factory>& Targets() {
  static absl::NoDestructor<std::map<std::string, Factory>> targets;
  return *targets;
}

int Choices::Below(size_t count) {
  if (rest_.empty()) return 0;
  const auto byte = static_cast<uint8_t>(rest_.front());
  rest_.remove_prefix(1);
  return static_cast<int>(byte % count);
}

std::string_view Choices::Bytes() {
  const int low = Below(256);
  const int high = Below(256);
  const std::string_view taken = rest_.substr(0, low + (256 * high));
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string Choices::Counted(std::string_view bytes) {
  std::string counted = {static_cast<char>(bytes.size()), static_cast<char>(bytes.size() >> 8)};
  return counted.append(bytes);
}

}  // namespace weft::fuzz
