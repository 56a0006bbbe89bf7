#include "core/training/checkpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "core/base/file.h"
#include "core/base/test_files.h"
#include "core/base/testing.h"
#include "core/base/wait_hook.h"
#include "core/training/checkpoint_manifest.h"

namespace weft::internal {
namespace {

using testing::Contents;
using testing::ListFolder;
using testing::WriteFile;

constexpr uint64_t kFileBytes = 64;

class CheckpointTest : public ::testing::Test {
 protected:
  // Every element says which save and which entry it is from.
  Tensor TensorOf(int64_t steps, size_t index) const {
    const Shape& shape = entries_[index].shape;
    const std::vector<float> values(NumElements(shape), static_cast<float>((steps * 16) + index));
    return Tensor::Of<float>(shape, values);
  }

  absl::Status Save(int64_t steps) const {
    return WriteCheckpoint(
        folder_.path(), {"sgd", steps, 0.1, position_}, entries_,
        [&](size_t index) { return TensorOf(steps, index); }, kFileBytes);
  }

  // The count of steps, if every tensor is from the save that wrote it.
  absl::StatusOr<int64_t> Load() const {
    std::vector<Tensor> tensors(entries_.size());
    WEFT_ASSIGN_OR_RETURN(const CheckpointState state,
                          ReadCheckpoint(folder_.path(), "sgd", entries_, [&](size_t i, Tensor t) {
                            tensors[i] = std::move(t);
                            return absl::OkStatus();
                          }));
    for (size_t i = 0; i < tensors.size(); ++i) {
      EXPECT_EQ(tensors[i].ToVector<float>(), TensorOf(state.steps, i).ToVector<float>());
    }
    EXPECT_EQ(state.learning_rate, 0.1);
    EXPECT_EQ(state.position, position_);
    return state.steps;
  }

  // A refusal must come before any tensor is handed over.
  absl::Status Refusal(const std::string& optimizer = "sgd") const {
    absl::Status status = ReadCheckpoint(folder_.path(), optimizer, entries_, [](size_t, Tensor) {
                            ADD_FAILURE() << "a tensor was stored";
                            return absl::OkStatus();
                          }).status();
    EXPECT_FALSE(absl::IsNotFound(status)) << status;
    return status;
  }

  // Three files of tensors, and then the manifest.
  std::vector<std::string> Files() const {
    std::vector<std::string> names = ListFolder(folder_.path());
    std::ranges::stable_partition(names, IsNameFromASave);
    return names;
  }

  const testing::TempFolder folder_;
  const std::string manifest_ = folder_ / kManifestName;
  std::map<std::string, int64_t> position_ = {{"epoch", 3}, {"offset", INT64_MIN}};
  std::vector<CheckpointEntry> entries_ = {
      {"w", "", {3, 100}}, {"w", "momentum", {3, 100}}, {"b", "", {}}, {"b", "momentum", {}}};
};

TEST_F(CheckpointTest, ReplacesTheLastOneAndKeepsTheUsersFiles) {
  const std::vector<std::string> own = {"manifest.json", "model.safetensors", "weft-notes.draft",
                                        "weft-0123456789abcdef-00000.safetensors.bak",
                                        "weft-0123456789abcdef-1.safetensors"};
  for (const std::string& name : own) WriteFile(folder_ / name, "mine");
  EXPECT_TRUE(absl::IsNotFound(Load().status()));
  for (const int64_t steps : {1, 2, 3}) {
    ASSERT_OK(Save(steps));
    EXPECT_EQ(Load().value_or(-1), steps);
    EXPECT_EQ(Files().size(), own.size() + 4);
  }
  for (const std::string& name : own) EXPECT_EQ(Contents(folder_ / name), "mine");
}

TEST_F(CheckpointTest, TakesAnyNamesInAnyOrder) {
  entries_.clear();
  for (const std::string& name :
       std::vector<std::string>{"../up", "/", "\xff\xfe", "%FF%FE", "w@momentum", "__metadata__",
                                "a b", "ab", std::string("\0\"\n", 3), std::string(5000, 'x')}) {
    entries_.push_back({name, "", {2}});
    position_[name] = 1;
  }
  entries_.push_back({"w", "momentum", {0}});
  ASSERT_OK(Save(1));
  EXPECT_OK(Load());

  const std::vector<CheckpointEntry> reversed(entries_.rbegin(), entries_.rend());
  EXPECT_OK(ReadCheckpoint(folder_.path(), "sgd", reversed, [&](size_t i, const Tensor& tensor) {
    EXPECT_EQ(tensor.ToVector<float>(), TensorOf(1, reversed.size() - 1 - i).ToVector<float>());
    return absl::OkStatus();
  }));
}

TEST_F(CheckpointTest, RefusesAMismatchByName) {
  ASSERT_OK(Save(1));
  EXPECT_FAILS(Refusal("adamw"), folder_.path(), "optimizer sgd, not adamw");
  entries_[0].shape = {100, 3};
  EXPECT_FAILS(Refusal(), "parameter \"w\" is [3,100]", "[100,3]");
  entries_[0] = {"v", "", {3, 100}};
  EXPECT_FAILS(Refusal(), "no parameter \"v\"");
  entries_[0].parameter = "w";
  entries_.pop_back();
  EXPECT_FAILS(Refusal(), "holds \"b@momentum\"");
}

TEST_F(CheckpointTest, RefusesADamagedFileByName) {
  ASSERT_OK(Save(1));
  const std::string name = Files()[2];
  std::string bytes = Contents(folder_ / name);
  bytes.back() ^= 1;
  WriteFile(folder_ / name, bytes);
  EXPECT_FAILS(Refusal(), name, "checksum");
  WriteFile(folder_ / name, "");
  EXPECT_FAILS(Refusal(), name, "truncated");
  std::filesystem::remove(folder_ / name);
  EXPECT_FAILS(Refusal(), name, "missing");
}

TEST_F(CheckpointTest, NoticesAnyChangeToTheManifestButWhiteSpace) {
  ASSERT_OK(Save(1));
  const std::string text = Contents(manifest_);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ' ' || text[i] == '\n') continue;
    std::string changed = text;
    changed[i] ^= 1;
    EXPECT_FALSE(ParseManifest(changed).ok()) << changed;
    EXPECT_FALSE(ParseManifest(text.substr(0, i)).ok()) << i;
  }
  WriteFile(manifest_, "\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}));
  EXPECT_OK(Load());
  WriteFile(manifest_, "");
  EXPECT_FAILS(Refusal(), kManifestName, "damaged");
  WriteFile(manifest_, absl::StrReplaceAll(text, {{"\"version\": 1", "\"version\": 2"}}));
  EXPECT_FAILS(Refusal(), kManifestName, "version 2", "newer");
  WriteFile(manifest_, FormatManifest({{"sgd"}, {{"../secret", 1, "", {{"w", {}}}}}}));
  EXPECT_FAILS(Refusal(), "../secret", "not a name");
}

TEST(ManifestTest, RefusesWhatNoSaveWritesEvenWithTheRightChecksum) {
  const auto parse = [](std::vector<Manifest::Part> parts) {
    return ParseManifest(FormatManifest({{"sgd"}, std::move(parts)}));
  };
  const Manifest::Part first = {PartName(1, 0), 1, "", {{"w", {2}}}};
  EXPECT_OK(parse({first}));
  EXPECT_FAILS(parse({first, {first.name, 1, "", {{"b", {2}}}}}), first.name, "twice");
  EXPECT_FAILS(parse({first, {PartName(1, 1), 1, "", first.tensors}}), "\"w\" twice");
  EXPECT_FAILS(parse({{first.name, 1, "", {{"w", {-2}}}}}), "negative");
  EXPECT_FAILS(parse({{first.name, 1, "", {{"w", {INT64_MAX, 2}}}}}), "too large");
  EXPECT_FAILS(parse({{first.name, UINT64_MAX, "", first.tensors}}), "64-bit integer");
  EXPECT_FAILS(ParseManifest(R"({"format": "tensorweft-checkpoint", "version": 1e300})"),
               "64-bit integer");
  EXPECT_FAILS(ParseManifest(std::string(1000, '[')), "1000 levels", "limit is 32");
}

TEST_F(CheckpointTest, AFailedSaveLeavesTheLastOneAndNothingElse) {
  ASSERT_OK(Save(1));
  const std::vector<std::string> before = Files();
  EXPECT_FAILS(WriteCheckpoint(
                   folder_.path(), {"sgd"}, entries_,
                   [&](size_t index) -> absl::StatusOr<Tensor> {
                     if (index == 3) return absl::UnavailableError("worker 1 is lost");
                     return TensorOf(2, index);
                   },
                   kFileBytes),
               "worker 1 is lost");
  EXPECT_EQ(Files(), before);

  // A limit on the size of files stands for a disk that fills: in a file of tensors, and then in
  // the manifest.
  position_[std::string(4000, 'x')] = 0;
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit unlimited{};
  getrlimit(RLIMIT_FSIZE, &unlimited);
  for (const rlim_t bytes : {0, 600, 3000}) {
    const rlimit limit = {bytes, unlimited.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
    const absl::Status status = Save(2);
    setrlimit(RLIMIT_FSIZE, &unlimited);
    EXPECT_FAILS(status, "cannot save a checkpoint", bytes < 3000 ? ".safetensors" : ".draft");
    EXPECT_EQ(Files(), before);
  }
  std::signal(SIGXFSZ, handler);
  position_.erase(std::string(4000, 'x'));
  EXPECT_EQ(Load().value_or(-1), 1);
}

TEST_F(CheckpointTest, SurvivesBeingKilledAtAnyMoment) {
  const absl::Time start = absl::Now();
  ASSERT_OK(Save(0));
  const absl::Duration one_save = std::min(absl::Now() - start, absl::Milliseconds(100));
  std::mt19937 random(1);
  int64_t steps = 0;
  for (int round = 0; round < 40; ++round) {
    const pid_t saver = fork();
    ASSERT_GE(saver, 0);
    if (saver == 0) {
      while (Save(++steps).ok()) {
      }
      _exit(1);
    }
    absl::SleepFor(one_save * (random() % 400) / 100);
    kill(saver, SIGKILL);
    int status = 0;
    waitpid(saver, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status));
    ASSERT_OK_AND_ASSIGN(const int64_t saved, Load());
    EXPECT_GE(saved, std::exchange(steps, saved));
  }
  ASSERT_OK(Save(steps));
  EXPECT_EQ(std::ranges::count_if(Files(), IsNameFromASave), 3);
}

TEST_F(CheckpointTest, TwoSaversAndAReaderShareAFolder) {
  ASSERT_OK(Save(0));
  const auto save = [&](int64_t first) {
    for (int64_t steps = first; steps < first + 10; ++steps) EXPECT_OK(Save(steps));
  };
  {
    const std::jthread a(save, 100);
    const std::jthread b(save, 200);
    for (int i = 0; i < 100; ++i) EXPECT_OK(Load());
  }
  EXPECT_EQ(Load().value_or(-1) % 100, 9);
  EXPECT_EQ(Files().size(), 4);
}

TEST_F(CheckpointTest, AWaitForAnotherSaverCanBeInterrupted) {
  struct CtrlC final : WaitHook {
    void* Suspend() override { return nullptr; }
    void Resume(void*) override {}
    bool IsInterrupted(bool) override { return true; }
  } hook;
  ASSERT_OK(Save(1));
  {
    const UniqueFd other(open(folder_.path().c_str(), O_RDONLY));
    ASSERT_EQ(flock(other.get(), LOCK_EX), 0);
    WaitHook* const before = SetWaitHook(&hook);
    EXPECT_TRUE(absl::IsCancelled(Save(2)));
    EXPECT_TRUE(absl::IsCancelled(Refusal()));
    SetWaitHook(before);
  }
  EXPECT_EQ(Load().value(), 1);
}

}  // namespace
}  // namespace weft::internal
