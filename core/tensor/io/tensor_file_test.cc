#include "core/tensor/io/tensor_file.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "core/base/testing.h"
#include "core/tensor/io/formats.h"

namespace weft {
namespace {

using std::string_literals::operator""s;

struct Sample {
  const char* file;
  size_t tensors;
};

// See testdata/generate.py.
constexpr Sample kSamples[] = {
    {"version1.npy", 1},
    {"version2.npy", 1},
    {"version3.npy", 1},
    {"stored.npz", 2},
    {"zip64.npz", 2},
    {"data_descriptors.npz", 2},
    {"fortran_big_endian.npz", 12},
    {"all_types.safetensors", 12},
    {"raw.pb", 1},
    {"typed_float16.pb", 1},
    {"typed_float32.pb", 1},
    {"typed_float64.pb", 1},
    {"typed_int8.pb", 1},
    {"typed_int64.pb", 1},
    {"typed_uint32.pb", 1},
};

std::string SamplePath(std::string_view file) {
  return absl::StrCat("core/tensor/io/testdata/", file);
}

std::string Contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

template <typename T>
Tensor CountingAs() {
  Tensor tensor = *Tensor::Allocate(kDTypeOf<T>, {2, 3, 4});
  for (int i = 0; i < 24; ++i) tensor.mutable_data<T>()[i] = static_cast<T>(i);
  return tensor;
}

// 0 to 23, in the shape [2,3,4].
Tensor Counting(DType dtype) {
  if (dtype == DType::kBool) return CountingAs<bool>();
  if (dtype == DType::kFloat32) return CountingAs<float>();
  if (dtype == DType::kFloat64) return CountingAs<double>();
  Tensor tensor = *Tensor::Allocate(dtype, {2, 3, 4});
  for (uint64_t i = 0; i < 24; ++i) {
    uint64_t bits = i;
    if (dtype == DType::kFloat16 && i > 0) {
      bits = (std::bit_cast<uint32_t>(static_cast<float>(i)) >> 13) - ((127 - 15) << 10);
    }
    std::memcpy(tensor.mutable_data() + (i * SizeOf(dtype)), &bits, SizeOf(dtype));
  }
  return tensor;
}

bool Same(const Tensor& a, const Tensor& b) {
  return a.type_string() == b.type_string() && std::ranges::equal(a.bytes(), b.bytes());
}

std::string Npy(const std::string& header, const std::string& elements) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

std::string Safetensors(const std::string& header, const std::string& elements) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + elements;
}

class TensorFileTest : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }

  std::string Path(std::string_view name) const { return absl::StrCat(folder_, "/", name); }

  // The name has no extension, so only the content can tell the format.
  absl::StatusOr<std::vector<NamedTensor>> Read(const std::string& bytes) const {
    unlink(Path("file").c_str());
    std::ofstream(Path("file")) << bytes;
    return ReadTensorFile(Path("file"));
  }

  int CountFiles() const {
    DIR* folder = opendir(folder_.c_str());
    int count = -2;  // "." and "..".
    while (readdir(folder) != nullptr) ++count;
    closedir(folder);
    return count;
  }

  std::string folder_ = ::testing::TempDir() + "tensors-XXXXXX";
};

TEST_F(TensorFileTest, ReadsWhatOtherToolsWrite) {
  for (const Sample& sample : kSamples) {
    SCOPED_TRACE(sample.file);
    ASSERT_OK_AND_ASSIGN(const auto tensors, Read(Contents(SamplePath(sample.file))));
    ASSERT_EQ(tensors.size(), sample.tensors);
    for (const auto& [name, tensor] : tensors) {
      EXPECT_EQ(name.empty() ? "float32" : name, NameOf(tensor.dtype()));
      EXPECT_TRUE(Same(tensor, Counting(tensor.dtype()))) << name;
    }
  }
}

TEST_F(TensorFileTest, ReadsOtherSpellingsOfTheNpyHeader) {
  ASSERT_OK_AND_ASSIGN(
      const auto tensors,
      Read(Npy(R"({"shape":(1L,2L),"fortran_order":False,"descr":"=u1"})", "\5\7")));
  EXPECT_TRUE(Same(tensors[0].tensor, Tensor::Of<uint8_t>({1, 2}, {5, 7})));
}

TEST_F(TensorFileTest, NormalizesBools) {
  ASSERT_OK_AND_ASSIGN(
      const auto tensors,
      Read(Npy("{'descr': '|b1', 'fortran_order': False, 'shape': (3,), }", "\0\2\xff"s)));
  EXPECT_TRUE(Same(tensors[0].tensor, Tensor::Of<bool>({3}, {false, true, true})));
}

TEST_F(TensorFileTest, ReadsNegativeAndUnpackedNumbersInATensorProto) {
  // dims: 2, data_type: INT8, int32_data: 3, int32_data: -1.
  ASSERT_OK_AND_ASSIGN(const auto tensors,
                       Read("\x08\2\x10\3\x28\3\x28" + std::string(9, '\xff') + "\1"));
  EXPECT_TRUE(Same(tensors[0].tensor, Tensor::Of<int8_t>({2}, {3, -1})));
}

TEST_F(TensorFileTest, NamesWhatItCannotRead) {
  const auto npy = [](const std::string& descr, const std::string& shape) {
    return Npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", "1234");
  };
  EXPECT_FAILS(Read(npy("'|O'", "(1,)")), Path("file"), "Python objects");
  EXPECT_FAILS(Read(npy("'<U1'", "(1,)")), "strings");
  EXPECT_FAILS(Read(npy("'<c8'", "(1,)")), "complex");
  EXPECT_FAILS(Read(npy("[('a', '<f4')]", "(1,)")), "structured");
  EXPECT_FAILS(Read(npy("'<f4'", "(-1,)")), "header is damaged");
  EXPECT_FAILS(Read(npy("'<f4'", "(1000000000000,)")), "truncated");
  EXPECT_FAILS(Read(npy("'<f4'", "(4294967296, 4294967296)")), "too large");
  EXPECT_FAILS(Read(npy("'|u1'", "(3,)")), "more than one array");

  const auto entry = [](const std::string& name, const std::string& dtype) {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[1],"data_offsets":[0,1]})";
  };
  EXPECT_FAILS(Read(Safetensors("{" + entry("a", "F8_E4M3") + "}", "1")), "\"a\"", "F8_E4M3");
  EXPECT_FAILS(Read(Safetensors("{" + entry("a", "F32") + "}", "1")), "takes 4 bytes");
  EXPECT_FAILS(Read(Safetensors("{" + entry("a", "U8") + "," + entry("b", "U8") + "}", "1")),
               "\"b\" does not start");

  EXPECT_FAILS(Read("\x08\1\x10\x08\x32\1a"), "strings");
  EXPECT_FAILS(Read(""), "empty");
  EXPECT_FAILS(Read("1,2,3\n4,5,6\n"), "not a tensor file");
  EXPECT_FAILS(ReadTensorFile(folder_), "is a folder");
  EXPECT_TRUE(absl::IsNotFound(ReadTensorFile(Path("absent")).status()));
}

TEST_F(TensorFileTest, RefusesHeadersPastTheirLimits) {
  const auto npy = [](size_t rank) {
    std::string shape;
    for (size_t i = 0; i < rank; ++i) shape += "1,";
    return Npy("{'descr': '|u1', 'fortran_order': True, 'shape': (" + shape + ")}", "1");
  };
  EXPECT_OK(Read(npy(kMaxRank)));
  EXPECT_FAILS(Read(npy(kMaxRank + 1)), "33 dimensions", "limit is 32");
  EXPECT_FAILS(Read("\x93NUMPY\2\0\1\0\x10\0"s), "1048577 bytes", "limit is 1048576");

  const auto nested = [](size_t lists) {
    const std::string metadata = std::string(lists, '[') + std::string(lists, ']');
    return Safetensors(R"({"__metadata__":)" + metadata + "}", "");
  };
  EXPECT_OK(Read(nested(31)));
  EXPECT_FAILS(Read(nested(32)), "header has 33 levels", "limit is 32");
}

TEST_F(TensorFileTest, RefusesAnArchiveThatUnpacksToMoreThanTheMemory) {
  const std::string archive = Contents(SamplePath("data_descriptors.npz"));
  ASSERT_OK_AND_ASSIGN(const auto tensors, internal::ReadNpz(archive, UINT64_MAX));
  uint64_t unpacked = 0;
  for (const auto& [name, tensor] : tensors) {
    unpacked += internal::NpyHeader(tensor).size() + tensor.byte_size();
  }
  EXPECT_OK(internal::ReadNpz(archive, unpacked));
  EXPECT_FAILS(internal::ReadNpz(archive, unpacked - 1), "unpacks to", "of memory");
}

TEST_F(TensorFileTest, ChecksAnArchivesChecksums) {
  std::string bytes = Contents(SamplePath("stored.npz"));
  bytes[bytes.find("\x93NUMPY") + 140] ^= 1;
  EXPECT_FAILS(Read(bytes), "\"float32\"", "checksum");
}

TEST_F(TensorFileTest, RefusesEveryTruncation) {
  for (const Sample& sample : kSamples) {
    const std::string bytes = Contents(SamplePath(sample.file));
    for (size_t size = 0; size < bytes.size(); size += 1 + (bytes.size() / 300)) {
      const auto tensors = Read(bytes.substr(0, size));
      // A protocol buffer that is cut between two fields is still one, here without its name.
      if (tensors.ok() && std::string_view(sample.file).starts_with("typed_")) {
        EXPECT_TRUE(Same((*tensors)[0].tensor, Counting((*tensors)[0].tensor.dtype())));
      } else {
        EXPECT_FAILS(tensors, Path("file")) << sample.file << " cut to " << size;
      }
    }
  }
}

TEST_F(TensorFileTest, SurvivesMutations) {
  std::mt19937 random(1);
  for (const Sample& sample : kSamples) {
    const std::string original = Contents(SamplePath(sample.file));
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = original;
      const size_t at = random() % bytes.size();
      const char value = trial % 3 == 0 ? '\xff' : static_cast<char>(random());
      std::fill_n(&bytes[at], std::min<size_t>(1 << (random() % 4), bytes.size() - at), value);

      const auto tensors = Read(bytes);
      if (!tensors.ok()) {
        EXPECT_TRUE(absl::IsInvalidArgument(tensors.status()) ||
                    absl::IsUnimplemented(tensors.status()))
            << sample.file << " at " << at << ": " << tensors.status();
      } else if (std::string_view(sample.file).ends_with(".npz")) {
        // An archive has checksums, so what it yields must be right.
        for (const auto& [name, tensor] : *tensors) {
          EXPECT_TRUE(Same(tensor, Counting(tensor.dtype()))) << sample.file << " at " << at;
        }
      }
    }
  }
}

TEST_F(TensorFileTest, WritesTheNpyThatNumPyDoes) {
  ASSERT_OK(WriteTensorFile(Path("a.npy"), {{{"x", Counting(DType::kFloat32)}}}));
  EXPECT_EQ(Contents(Path("a.npy")), Contents(SamplePath("version1.npy")));
}

TEST_F(TensorFileTest, ReadsBackWhatItWrites) {
  ASSERT_OK_AND_ASSIGN(auto tensors, ReadTensorFile(SamplePath("all_types.safetensors")));
  tensors.push_back({"a/b:0", Tensor::Scalar<int64_t>(-5)});
  tensors.push_back({"größe \"\n", Tensor::Of<float>({3, 0}, {})});
  tensors.push_back({"ends/", Tensor::Of<int8_t>({1}, {1})});
  for (const char* file : {"a.npz", "a.safetensors"}) {
    ASSERT_OK(WriteTensorFile(Path(file), tensors));
    ASSERT_OK_AND_ASSIGN(const auto read, ReadTensorFile(Path(file)));
    ASSERT_EQ(read.size(), tensors.size());
    for (const auto& [name, tensor] : tensors) {
      const auto found = std::ranges::find(read, name, &NamedTensor::name);
      EXPECT_TRUE(found != read.end() && Same(found->tensor, tensor)) << file << " " << name;
    }
  }
}

TEST_F(TensorFileTest, WritesMoreMembersThanAPlainArchiveCounts) {
  std::vector<NamedTensor> tensors;
  for (int i = 0; i <= 65536; ++i) tensors.push_back({absl::StrCat(i), Tensor::Scalar(i)});
  ASSERT_OK(WriteTensorFile(Path("a.npz"), tensors));
  ASSERT_OK_AND_ASSIGN(const auto read, ReadTensorFile(Path("a.npz")));
  ASSERT_EQ(read.size(), tensors.size());
  EXPECT_TRUE(Same(read.back().tensor, tensors.back().tensor));
}

TEST_F(TensorFileTest, FindsBadDestinationsBeforehand) {
  const std::vector<TensorLabel> two = {{"a"}, {"b"}};
  EXPECT_OK(CheckTensorFileWritable(Path("a.npz"), two));
  EXPECT_FAILS(CheckTensorFileWritable(Path("a.txt"), two), ".npz, .npy or .safetensors");
  EXPECT_FAILS(CheckTensorFileWritable(Path("a.npy"), two), "one tensor, not 2");
  EXPECT_FAILS(CheckTensorFileWritable(Path("no/a.npz"), two), Path("no"), "does not exist");
  EXPECT_FAILS(CheckTensorFileWritable(Path("a.npz"), {{{"a", DType::kBfloat16}}}), "bfloat16");
  EXPECT_FAILS(CheckTensorFileWritable(Path("a.npz"), {{{"a"}, {"a"}}}), "two tensors");
  EXPECT_FAILS(CheckTensorFileWritable(Path("a.npz"), {{{"a\xff", DType::kBool}}}), "forbids");
  EXPECT_EQ(CountFiles(), 0);
  ASSERT_EQ(mkfifo(Path("pipe.npz").c_str(), 0600), 0);
  EXPECT_FAILS(CheckTensorFileWritable(Path("pipe.npz"), two), "not a regular file");
}

TEST_F(TensorFileTest, ReplacesALinksTargetAndKeepsItsMode) {
  std::ofstream(Path("target")) << "old";
  ASSERT_EQ(chmod(Path("target").c_str(), 0640), 0);
  ASSERT_EQ(symlink("target", Path("link.npy").c_str()), 0);
  ASSERT_OK(WriteTensorFile(Path("link.npy"), {{{"x", Counting(DType::kFloat32)}}}));
  EXPECT_OK(ReadTensorFile(Path("target")));
  struct stat info{};
  ASSERT_EQ(stat(Path("target").c_str(), &info), 0);
  EXPECT_EQ(info.st_mode & 0777, 0640);
  EXPECT_EQ(CountFiles(), 2);
}

TEST_F(TensorFileTest, AnUnfinishedWriteLeavesTheOldFileAndNoOther) {
  std::ofstream(Path("a.npz")) << "old";
  const std::vector<NamedTensor> tensors = {{"x", Counting(DType::kFloat64)}};
  // The limit on a file's size stands for a full disk, and its signal marks the moment to die.
  const auto write_until_full = [&](sighandler_t when_full) {
    std::signal(SIGXFSZ, when_full);
    const rlimit limit = {.rlim_cur = 200, .rlim_max = 200};
    setrlimit(RLIMIT_FSIZE, &limit);
    _exit(testing::FailsWith(WriteTensorFile(Path("a.npz"), tensors), {"cannot write"}) ? 0 : 1);
  };
  EXPECT_EXIT(write_until_full(SIG_IGN), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(write_until_full([](int) { raise(SIGKILL); }), ::testing::KilledBySignal(SIGKILL),
              "");
  const Cancellation cancellation;
  cancellation.Cancel();
  EXPECT_TRUE(absl::IsCancelled(WriteTensorFile(Path("a.npz"), tensors, cancellation)));

  EXPECT_EQ(Contents(Path("a.npz")), "old");
  EXPECT_EQ(CountFiles(), 1);
}

}  // namespace
}  // namespace weft
