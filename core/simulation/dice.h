#ifndef CORE_SIMULATION_DICE_H_
#define CORE_SIMULATION_DICE_H_

#include <cstdint>
#include <initializer_list>

namespace weft::simulation {

// Random numbers that depend only on a seed and on the keys that name a decision. Threads share no
// generator, so the order in which they decide changes nothing.
//
//   Dice dice = Dice(seed).For(Topic::kNetwork, from, to, number);
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  template <typename... Keys>
  Dice For(Keys... keys) const {
    Dice dice = *this;
    ((dice.state_ = dice.Next() ^ static_cast<uint64_t>(keys)), ...);
    return Dice(dice.Next());
  }

  // SplitMix64.
  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  int Below(uint64_t bound) { return static_cast<int>(Next() % bound); }
  int Between(int least, int most) { return least + Below(most - least + 1); }
  // A number below `bound` other than `taken`.
  int Besides(int taken, int bound) { return (taken + Between(1, bound - 1)) % bound; }
  bool OneIn(int chances) { return Below(chances) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

 private:
  uint64_t state_;
};

// The first key of a decision.
enum class Topic : uint8_t { kScenario, kNetwork, kModel, kRound };

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_DICE_H_
