#include "tools/weft/picture/svg.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

// U+FFFE and U+FFFF are good UTF-8, but XML has no way to hold them.
std::string Legible(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text), {{"\xef\xbf\xbe", R"(\xef\xbf\xbe)"}, {"\xef\xbf\xbf", R"(\xef\xbf\xbf)"}});
}

// For an element's content. No attribute holds a caller's text.
std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(Legible(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string ListOf(std::initializer_list<Svg::Point> points) {
  return absl::StrJoin(points, " ", [](std::string* out, Svg::Point point) {
    absl::StrAppend(out, point.x, ",", point.y);
  });
}

// The wide characters all take three bytes or more. Counting too many only shortens a name early.
size_t ColumnsOf(std::string_view character) { return character.size() < 3 ? 1 : 2; }

}  // namespace

std::string Shorten(std::string_view text, size_t columns) {
  std::string legible = Legible(text);
  std::vector<std::string_view> characters;
  size_t width = 0;
  for (std::string_view rest = legible; !rest.empty();) {
    const int size = std::max(1, std::countl_one(static_cast<uint8_t>(rest[0])));
    width += ColumnsOf(characters.emplace_back(rest.substr(0, size)));
    rest.remove_prefix(size);
  }
  if (width <= columns) return legible;

  // The bytes of as many characters as fit in `room`.
  const auto fitting = [](auto character, size_t room) {
    size_t bytes = 0;
    for (; ColumnsOf(*character) <= room; ++character) {
      room -= ColumnsOf(*character);
      bytes += character->size();
    }
    return bytes;
  };
  const size_t room = std::max<size_t>(columns, 1) - 1;
  const size_t head = fitting(characters.begin(), room / 3);
  const size_t tail = fitting(characters.rbegin(), room - (room / 3));
  return absl::StrCat(legible.substr(0, head), "…", legible.substr(legible.size() - tail));
}

void Svg::Box(std::string_view style, Point corner, int width, int height, int radius) {
  absl::StrAppendFormat(&body_,
                        R"(<rect class="%s" x="%d" y="%d" width="%d" height="%d" rx="%d"/>)"
                        "\n",
                        style, corner.x, corner.y, width, height, radius);
}

void Svg::Line(std::string_view style, int thickness, std::initializer_list<Point> points) {
  absl::StrAppendFormat(&body_, "<polyline class=\"%s\" stroke-width=\"%d\" points=\"%s\"/>\n",
                        style, thickness, ListOf(points));
}

void Svg::Polygon(std::string_view style, std::initializer_list<Point> points) {
  absl::StrAppendFormat(&body_, "<polygon class=\"%s\" points=\"%s\"/>\n", style, ListOf(points));
}

void Svg::Dot(std::string_view style, Point centre, int radius) {
  absl::StrAppendFormat(&body_, "<circle class=\"%s\" cx=\"%d\" cy=\"%d\" r=\"%d\"/>\n", style,
                        centre.x, centre.y, radius);
}

void Svg::Text(std::string_view style, Point at, std::initializer_list<Span> spans) {
  absl::StrAppendFormat(&body_, R"(<text class="%s" x="%d" y="%d" xml:space="preserve">)", style,
                        at.x, at.y);
  for (const Span& span : spans) {
    if (span.style.empty()) {
      body_ += Escape(span.text);
    } else if (!span.text.empty()) {
      absl::StrAppendFormat(&body_, R"(<tspan class="%s">%s</tspan>)", span.style,
                            Escape(span.text));
    }
  }
  body_ += "</text>\n";
}

void Svg::BeginGroup(std::string_view style, const std::vector<std::string>& tip) {
  const auto escape = [](std::string* out, const std::string& line) { *out += Escape(line); };
  absl::StrAppendFormat(&body_, "<g class=\"%s\"><title>%s</title>\n", style,
                        absl::StrJoin(tip, "\n", escape));
}

void Svg::EndGroup() { body_ += "</g>\n"; }

std::string Svg::Finish(std::string_view title, std::string_view style_sheet, int width,
                        int height) const {
  return absl::StrFormat(R"(<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" viewBox="0 0 %1$d %2$d">
<title>%3$s</title>
<style>%4$s</style>
<rect class="page" width="%1$d" height="%2$d" rx="8"/>
%5$s</svg>
)",
                         width, height, Escape(title), style_sheet, body_);
}

}  // namespace weft::cli
