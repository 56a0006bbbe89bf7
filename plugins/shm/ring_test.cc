#include "plugins/shm/ring.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "plugins/shm/test_host.h"

namespace weft::plugin::shm {
namespace {

class RingTest : public ::testing::Test {
 protected:
  static constexpr size_t kCapacity = 1024;
  static constexpr size_t kLargest = (kCapacity / 2) - RingEnd::kHeaderSize;

  bool Write(size_t size, uint32_t kind = 1) {
    std::byte* slot = writer_.Reserve(size);
    if (slot == nullptr) return false;
    std::ranges::copy(Pattern(size, kind), slot);
    writer_.Commit(kind);
    return true;
  }

  bool Read() {
    if (!reader_.Peek(&record_)) return false;
    reader_.Pop();
    return true;
  }

  RingState writer_state_;
  RingState reader_state_;
  std::vector<uint64_t> words_ = std::vector<uint64_t>(kCapacity / 8);
  std::span<std::byte> data_ = std::as_writable_bytes(std::span(words_));
  RingWriter writer_{writer_state_, reader_state_, data_};
  RingReader reader_{reader_state_, writer_state_, data_};
  RingReader::Record record_;
};

TEST_F(RingTest, CarriesRecordsOfEverySizeBetweenThreads) {
  constexpr uint32_t kCount = 3000;
  const auto size_of = [](uint32_t i) { return size_t{i} * 37 % (kLargest + 1); };
  std::thread producer([&] {
    for (uint32_t i = 1; i <= kCount; ++i) {
      while (!Write(size_of(i), i)) std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
  });
  for (uint32_t i = 1; i <= kCount; ++i) {
    while (!reader_.Peek(&record_)) std::this_thread::sleep_for(std::chrono::microseconds(1));
    EXPECT_EQ(record_.kind, i);
    EXPECT_EQ(record_.payload.size(), size_of(i));
    EXPECT_TRUE(HasPattern(record_.payload, i));
    reader_.Pop();
  }
  producer.join();
  EXPECT_FALSE(Read());
}

TEST_F(RingTest, AFullRingWakesItsWriterWhenHalfIsFree) {
  int count = 0;
  while (Write(8)) ++count;
  ASSERT_EQ(count, kCapacity / kCacheLine);
  ASSERT_TRUE(writer_.WaitForRoom());
  for (int i = 0; i < count / 2; ++i) {
    EXPECT_FALSE(writer_.due());
    EXPECT_FALSE(reader_.other_is_due());
    ASSERT_TRUE(Read());
  }
  EXPECT_TRUE(writer_.due());
  EXPECT_TRUE(reader_.other_is_due());
  writer_.StopWaiting();
  EXPECT_FALSE(reader_.other_is_due());
}

TEST_F(RingTest, AWriterThatIsDueAlwaysHasRoom) {
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    const size_t size = random() % (kLargest + 1);
    if (Write(size)) continue;
    ASSERT_TRUE(writer_.WaitForRoom());
    while (!writer_.due()) ASSERT_TRUE(Read());
    ASSERT_TRUE(Write(size));
  }
}

TEST_F(RingTest, AReaderIsDueOnlyWhileItWaits) {
  ASSERT_TRUE(Write(0));
  EXPECT_FALSE(writer_.other_is_due());
  EXPECT_FALSE(reader_.WaitForRecord());
  ASSERT_TRUE(Read());
  EXPECT_TRUE(reader_.WaitForRecord());
  ASSERT_TRUE(Write(0));
  EXPECT_TRUE(writer_.other_is_due());
}

TEST_F(RingTest, AReaderAheadOfTheWriterBreaksTheRing) {
  while (Write(100)) {
  }
  reader_state_.position = 2 * kCapacity;
  EXPECT_FALSE(Write(100));
  EXPECT_TRUE(writer_.broken());
}

TEST_F(RingTest, ARecordLongerThanWhatWasPublishedBreaksTheRing) {
  ASSERT_TRUE(Write(8));
  words_[0] += kCacheLine;
  EXPECT_FALSE(Read());
  EXPECT_TRUE(reader_.broken());
}

TEST_F(RingTest, GarbageNeverLeadsAReaderOutOfTheRing) {
  std::mt19937_64 random(2);
  int records = 0;
  int breaks = 0;
  for (int round = 0; round < 500; ++round) {
    for (uint64_t& word : words_) word = (random() % 3) << 32 | random() % (1 << (random() % 12));
    RingReader reader(reader_state_, writer_state_, data_);
    reader_state_.position = 0;
    for (int i = 0; i < 20; ++i) {
      writer_state_.position = reader_state_.position + (random() % (kCapacity + 100)) - 50;
      if (!reader.Peek(&record_)) continue;
      ASSERT_GE(record_.payload.data(), data_.data());
      ASSERT_LE(record_.payload.data() + record_.payload.size(), data_.data() + kCapacity);
      reader.Pop();
      ++records;
    }
    breaks += reader.broken();
  }
  EXPECT_GT(records, 0);
  EXPECT_GT(breaks, 0);
}

}  // namespace
}  // namespace weft::plugin::shm
