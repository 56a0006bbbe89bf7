// The samples that `weft train` reads from a file, and the order in which it takes them.

#ifndef TOOLS_WEFT_DATA_SET_H_
#define TOOLS_WEFT_DATA_SET_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensorweft.h"

namespace weft::cli {

// Arrays with a row for each sample, of the types and shapes that a Trainer takes.
struct DataSet {
  // A copy of those rows. A scalar is the same for every sample, and stays as it is.
  absl::StatusOr<DataSet> Take(std::span<const int64_t> chosen) const;

  // The rows that hold the least and the greatest element of each array of integers. If the model
  // takes those, then no label or token is out of its range.
  std::vector<int64_t> ExtremeRows(int64_t ignored_label) const;

  // Changes with the elements, but not with how the file stored them.
  uint32_t Checksum() const;

  std::map<std::string, Tensor> feeds;
  Tensor labels;  // Null for Loss::kModel.
  int64_t rows = 0;
};

// Reads an array for each of the model's inputs, and the one called `labels` unless that is empty.
// Others are ignored. Every error names the file.
absl::StatusOr<DataSet> ReadDataSet(const std::string& path, const std::string& labels,
                                    const Model& model, const TrainerOptions& options);

// The numbers below `rows`, in an order that depends on the arguments alone: it is the same on
// every platform and in every release, or checkpoints would not resume.
std::vector<int64_t> Shuffled(int64_t rows, uint32_t seed, uint32_t epoch);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_DATA_SET_H_
