// Writes SVG, and keeps whatever text it is given plain.

#ifndef TOOLS_WEFT_PICTURE_SVG_H_
#define TOOLS_WEFT_PICTURE_SVG_H_

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace weft::cli {

// Printable(text), with an ellipsis in place of its middle if it is wider than `columns` of a
// fixed-width font. Exporters' names differ at both ends.
std::string Shorten(std::string_view text, size_t columns);

// Shapes in the order in which they are painted. Each `style` names classes of the style sheet.
class Svg {
 public:
  struct Point {
    int x = 0;
    int y = 0;
  };
  struct Span {
    std::string_view style;
    std::string text;
  };

  void Box(std::string_view style, Point corner, int width, int height, int radius);
  void Line(std::string_view style, int thickness, std::initializer_list<Point> points);
  void Polygon(std::string_view style, std::initializer_list<Point> points);
  void Dot(std::string_view style, Point centre, int radius);
  // One line, with `at` on its baseline.
  void Text(std::string_view style, Point at, std::initializer_list<Span> spans);

  // A browser shows the lines of `tip` while the pointer is over the group.
  void BeginGroup(std::string_view style, const std::vector<std::string>& tip);
  void EndGroup();

  std::string Finish(std::string_view title, std::string_view style_sheet, int width,
                     int height) const;

 private:
  std::string body_;
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_PICTURE_SVG_H_
