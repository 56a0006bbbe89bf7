// The parts of the command that need no process. The rest is tested in tests/.

#include <cmath>

#include "absl/strings/str_split.h"
#include "core/base/testing.h"
#include "tools/weft/arguments.h"
#include "tools/weft/report.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

using Words = std::vector<std::string>;

absl::StatusOr<Arguments> Parse(std::string_view line) {
  const std::vector<std::string_view> words = absl::StrSplit(line, ' ');
  return ParseArguments(words);
}

TEST(ArgumentsTest, ReadsFlagsInAnyOrderAndEitherSpelling) {
  ASSERT_OK_AND_ASSIGN(
      const Arguments arguments,
      Parse(
          "run --input a=1.npy b=2.npy m.onnx --input=c.npz --cluster h:1,h:2 --cluster=h:3,h:4 "
          "--replicas 2 --pin x=y=1 --dim n=0 --memory-limit=2MiB --timeout 0.5 --setting k=a=b"));
  EXPECT_EQ(arguments.model, "m.onnx");
  EXPECT_EQ(arguments.inputs, (Words{"a=1.npy", "b=2.npy", "c.npz"}));
  EXPECT_EQ(arguments.cluster, (Words{"h:1", "h:2", "h:3", "h:4"}));
  EXPECT_EQ(arguments.stages(), 2);
  EXPECT_EQ(arguments.pins.at("x=y"), 1);
  EXPECT_EQ(arguments.dims.at("n"), 0);
  EXPECT_EQ(arguments.memory_limit, 2 * kMiB);
  EXPECT_EQ(arguments.timeout, absl::Milliseconds(500));
  EXPECT_EQ(arguments.settings.at("k"), "a=b");
  EXPECT_EQ(Parse("plan m --feedback state=next")->feedback.at("state"), "next");
  EXPECT_EQ(Parse("plan -- --odd.onnx")->model, "--odd.onnx");
  EXPECT_EQ(Parse("help worker")->command, Command::kWorker);
}

TEST(ArgumentsTest, SaysWhatIsWrong) {
  EXPECT_FAILS(Parse("rnu"), "did you mean \"run\"?");
  EXPECT_FAILS(Parse("m.onnx"), "weft run m.onnx");
  EXPECT_FAILS(Parse("run"), "no model");
  EXPECT_FAILS(Parse("run m n"), "unexpected argument \"n\"");
  EXPECT_FAILS(Parse("run m --memory=1"), "did you mean \"--memory-limit\"?");
  EXPECT_FAILS(Parse("run m --listen h:1"), "no flag --listen", "weft run --help");
  EXPECT_FAILS(Parse("run m --output --json"), "--output needs a value");
  EXPECT_FAILS(Parse("run m --json=no"), "takes no value");
  EXPECT_FAILS(Parse("run m --local 0"), "--local", "\"0\"", "from 1");
  EXPECT_FAILS(Parse("run m --repeat -1"), "--repeat", "at least 1");
  EXPECT_FAILS(Parse("run m --dim batch"), "--dim", "\"batch\"");
  EXPECT_FAILS(Parse("run m --feedback state"), "--feedback", "\"state\"");
  EXPECT_FAILS(Parse("run m --timeout nan"), "--timeout", "positive");
  EXPECT_FAILS(Parse("run m --memory-limit lots"), "--memory-limit", "lots");
  EXPECT_FAILS(Parse("run m --cluster ,"), "empty");
  EXPECT_FAILS(Parse("plan m.onnx --svg m.onnx"), "--svg", "does not end in .svg");
  EXPECT_FAILS(Parse("plan m --svg m.svg --trainable"), "--svg", "--trainable");
  EXPECT_FAILS(Parse("status"), "--cluster");
  for (const char* address : {"localhost", ":1", "h:0", "h:65536", "tcp://h:1"}) {
    EXPECT_FAILS(Parse(absl::StrCat("run m --cluster ", address)), address, "HOST:PORT");
  }
  EXPECT_FAILS(Parse("run m --cluster h:1,h:1"), "h:1 twice");
  EXPECT_FAILS(Parse("run m --local 2 --cluster h:1"), "give one");
  EXPECT_FAILS(Parse("run m --local 3 --replicas 2"), "does not divide 3 workers");
}

TEST(TextTest, EscapesOnlyWhatATerminalWouldActOn) {
  EXPECT_EQ(Printable("größe/層:0 \"a\\b\" 🙂"), "größe/層:0 \"a\\b\" 🙂");
  EXPECT_EQ(Printable("\x1b[0m\r\x7f"), R"(\x1b[0m\r\x7f)");
  EXPECT_EQ(Printable("\xc2\x9b \xe2\x80\xa8"), R"(\xc2\x9b \xe2\x80\xa8)");
  EXPECT_EQ(Printable("\xff \x80 \xc0\x80 \xe5\xb1"), R"(\xff \x80 \xc0\x80 \xe5\xb1)");
}

TEST(SummaryTest, ShowsSmallTensorsInFull) {
  EXPECT_EQ(Summarize({"a", Tensor::Of<float>({2, 2}, {1, 0.25, -INFINITY, NAN})}),
            "a: float32 [2,2]\n  1 0.25\n  -inf nan\n");
  EXPECT_EQ(Summarize({"a", Tensor::Scalar<uint64_t>(UINT64_MAX)}),
            "a: uint64 []\n  18446744073709551615\n");
  EXPECT_EQ(Summarize({"a", Tensor::Of<bool>({2, 1}, {true, false})}),
            "a: bool [2,1]\n  true false\n");
  EXPECT_EQ(Summarize({"a", Tensor::Of<int8_t>({3, 0}, {})}), "a: int8 [3,0]\n");

  const Tensor bits = Tensor::Of<uint16_t>({3}, {0xc100, 0x0001, 0x7c00});
  EXPECT_EQ(Summarize({"a", Tensor(DType::kFloat16, {3}, bits.storage())}),
            "a: float16 [3]\n  -2.5 5.96046e-08 inf\n");
  EXPECT_EQ(Summarize({"a", Tensor(DType::kBfloat16, {1}, bits.storage())}),
            "a: bfloat16 [1]\n  -8\n");
}

TEST(SummaryTest, ShowsTheRangeOfLargeOnes) {
  std::vector<double> values(102, NAN);
  for (int i = 0; i <= 100; ++i) values[i] = i;
  EXPECT_EQ(Summarize({"a", Tensor::Of<double>({102}, values)}),
            "a: float64 [102]\n  min 0, max 100, mean 50, 1 nan\n  starts with 0 1 2 3 4 5\n");
}

}  // namespace
}  // namespace weft::cli
