// What a fuzz target is. libFuzzer drives one at a time, and an ordinary test replays them all.

#ifndef TOOLS_FUZZ_FUZZER_H_
#define TOOLS_FUZZ_FUZZER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace weft::fuzz {

class Fuzzer {
 public:
  virtual ~Fuzzer() = default;

  // Inputs that Run accepts, to start from.
  virtual std::vector<std::string> Seeds() = 0;

  // Returns whether the parser accepted `input`, and aborts if it broke a promise. No input may
  // lead to a file being opened or to an address being called.
  virtual bool Run(std::string_view input) = 0;
};

using Factory = std::function<std::unique_ptr<Fuzzer>()>;

// The targets that are linked into this program, by name.
std::map<std::string, Factory>& Targets();

// `name` must be that of the target's library, less "_fuzzer".
template <typename T>
bool Register(const std::string& name) {
  return Targets().emplace(name, [] { return std::make_unique<T>(); }).second;
}

// Reads an input as a series of decisions. Past its end, each is zero or empty.
class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  bool empty() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  // `count` is 1 to 256.
  int Below(size_t count);
  // Bytes that follow their length, as Counted writes them.
  std::string_view Bytes();
  static std::string Counted(std::string_view bytes);

 private:
  std::string_view rest_;
};

}  // namespace weft::fuzz

#endif  // TOOLS_FUZZ_FUZZER_H_
