#ifndef CORE_BASE_GLOB_H_
#define CORE_BASE_GLOB_H_

#include <cstddef>
#include <string_view>

namespace weft {

// Whether `text` is `glob` with any text in place of each '*'. Nothing else is special, as the
// names in models hold brackets and slashes.
constexpr bool MatchesGlob(std::string_view glob, std::string_view text) {
  size_t star = glob.find('*');
  if (star == std::string_view::npos) return glob == text;
  if (!text.starts_with(glob.substr(0, star))) return false;
  text.remove_prefix(star);
  for (;;) {
    glob.remove_prefix(star + 1);
    star = glob.find('*');
    if (star == std::string_view::npos) return text.ends_with(glob);
    const size_t found = text.find(glob.substr(0, star));
    if (found == std::string_view::npos) return false;
    text.remove_prefix(found + star);
  }
}

}  // namespace weft

#endif  // CORE_BASE_GLOB_H_
