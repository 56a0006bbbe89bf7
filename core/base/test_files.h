// Files and folders, for tests.

#ifndef CORE_BASE_TEST_FILES_H_
#define CORE_BASE_TEST_FILES_H_

#include <string>
#include <string_view>
#include <vector>

namespace weft::testing {

std::string Contents(const std::string& path);
void WriteFile(const std::string& path, std::string_view contents);
// Sorted, with hidden entries.
std::vector<std::string> ListFolder(const std::string& folder);

// A new folder, removed with all that it holds.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

}  // namespace weft::testing

#endif  // CORE_BASE_TEST_FILES_H_
