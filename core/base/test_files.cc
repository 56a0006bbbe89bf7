#include "core/base/test_files.h"

#include <dirent.h>
#include <ftw.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace weft::testing {

std::string Contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

void WriteFile(const std::string& path, std::string_view contents) {
  CHECK((std::ofstream(path) << contents).flush().good()) << path;
}

std::vector<std::string> ListFolder(const std::string& folder) {
  std::vector<std::string> names;
  DIR* stream = opendir(folder.c_str());
  if (stream == nullptr) return names;
  while (const dirent* entry = readdir(stream)) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") names.push_back(name);
  }
  closedir(stream);
  std::ranges::sort(names);
  return names;
}

TempFolder::TempFolder() : path_(::testing::TempDir() + "weft-XXXXXX") {
  CHECK(mkdtemp(path_.data()) != nullptr) << path_;
}

TempFolder::~TempFolder() {
  const auto remove = [](const char* path, const struct stat*, int, FTW*) {
    return std::remove(path);
  };
  nftw(path_.c_str(), remove, 8, FTW_DEPTH | FTW_PHYS);
}

std::string TempFolder::operator/(std::string_view name) const {
  return absl::StrCat(path_, "/", name);
}

}  // namespace weft::testing
