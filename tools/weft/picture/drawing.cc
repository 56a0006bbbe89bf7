// From left to right: the cards, the labels of arrows that skip stages, and those arrows' lanes.
// Each such arrow has a row of its own beside its card, so no line runs through a label.

#include "tools/weft/picture/drawing.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/units.h"
#include "tools/weft/picture/bundles.h"
#include "tools/weft/picture/svg.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

// The page is opaque, so a viewer that knows nothing of dark schemes still shows it legibly.
constexpr char kStyleSheet[] = R"(
text { font: 13px Helvetica, Arial, "Liberation Sans", sans-serif; fill: #1f2328 }
.name { font: 11px Menlo, "DejaVu Sans Mono", "Liberation Mono", monospace }
.heading { font-size: 15px }
.strong { font-weight: bold }
.right { text-anchor: end }
.faint { fill: #59636e }
.page { fill: #ffffff }
.card { fill: #f6f8fa; stroke: #afb8c1 }
.cost { fill: #d9730d }
.weights { fill: #2f81d6 }
.line { fill: none; stroke: currentColor; stroke-linejoin: round }
.head { fill: currentColor }
.next { color: #424a53 }
.lane0 { color: #8957e5 }
.lane1 { color: #1a9b6c }
.lane2 { color: #d6488f }
.lane3 { color: #a98307 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .faint { fill: #9ea7b3 }
  .page { fill: #0d1117 }
  .card { fill: #181e27; stroke: #4b535d }
  .next { color: #b7bfc9 }
}
)";
constexpr int kLaneColours = 4;

// In pixels.
constexpr int kMargin = 24;
constexpr int kHeaderHeight = 74;
constexpr int kCardWidth = 480;
constexpr int kCardHeight = 114;
constexpr int kCardRight = kMargin + kCardWidth;
constexpr int kPadding = 14;
constexpr int kValueLeft = kMargin + kPadding + 60;
constexpr int kBarWidth = 300;
constexpr int kGap = 54;  // Between cards.
constexpr int kLabelWidth = 380;
constexpr int kRowHeight = 46;
constexpr int kLanePitch = 18;
constexpr int kHeadLength = 11;
constexpr int kHeadSpread = 7;
constexpr int kNoteHeight = 17;
constexpr int kReplicaOffset = 4;

// In characters of the style "name".
constexpr size_t kNodeColumns = 58;
constexpr size_t kNoteColumns = 72;
constexpr size_t kStepColumns = 62;
constexpr size_t kLabelColumns = 52;
constexpr size_t kTipColumns = 200;

constexpr size_t kMostAssumptions = 6;

// Where a stage is drawn.
struct Card {
  int bottom() const { return top + height; }
  // Arrows that skip stages arrive in the first rows, and leave from the last.
  int RowLine(int row) const { return top + ((row + 1) * kRowHeight) - 8; }
  int DepartureLine() const { return bottom() - kPadding; }

  int top = 0;
  int height = 0;
};

// Bytes span many powers of ten, and the label has the number.
int ThicknessOf(uint64_t bytes) {
  return 1 + (bytes >= kKiB) + (bytes >= 128 * kKiB) + (bytes >= 16 * kMiB);
}

class Drawing {
 public:
  Drawing(const Plan& plan, const Arguments& arguments, const TransportForecast& transports)
      : plan_(plan), arguments_(arguments), transports_(transports), bundles_(BundleEdges(plan)) {
    for (const Plan::Stage& stage : plan.stages) {
      total_cost_ += stage.cost;
      total_weights_ += stage.weight_bytes;
      most_cost_ = std::max(most_cost_, stage.cost);
      most_weights_ = std::max(most_weights_, stage.weight_bytes);
    }
    PlaceCards();
  }

  std::string Draw() && {
    DrawHeader();
    for (int stage = 0; stage < std::ssize(cards_); ++stage) DrawCard(stage);
    int width = kCardRight + kMargin;
    std::vector<int> rows_taken(cards_.size());
    for (const Bundle& bundle : bundles_) {
      if (bundle.skips()) {
        DrawSkip(bundle, cards_[bundle.to].RowLine(rows_taken[bundle.to]++));
        width = std::max(width, LaneLine(bundle.lane) + kMargin);
      } else {
        DrawStep(bundle);
      }
    }
    const int height = DrawNotes(cards_.back().bottom() + kMargin + 8) + kMargin;
    return svg_.Finish(absl::StrCat("The plan for ", arguments_.model), kStyleSheet, width, height);
  }

 private:
  static int LaneLine(int lane) { return kCardRight + kLabelWidth + (lane * kLanePitch); }

  void PlaceCards() {
    std::vector<int> arrivals(plan_.stages.size());
    for (const Bundle& bundle : bundles_) arrivals[bundle.to] += bundle.skips() ? 1 : 0;
    int top = kHeaderHeight;
    for (const int rows : arrivals) {
      cards_.push_back({top, std::max(kCardHeight, (rows * kRowHeight) + (2 * kPadding))});
      top = cards_.back().bottom() + kGap;
    }
  }

  void DrawHeader() {
    constexpr size_t kColumns = 52;
    svg_.Text("name heading strong", {kMargin, 34}, {{"", Shorten(arguments_.model, kColumns)}});
    svg_.Text("faint", {kMargin, 55},
              {{"", absl::StrCat(Count(arguments_.replicas, "replica"), " of ",
                                 Count(std::ssize(cards_), "stage"), ", with ",
                                 FormatBytes(total_weights_), " of weights",
                                 arguments_.replicas > 1 ? " in each replica" : "")}});
  }

  // One for each replica.
  std::vector<std::string> WorkersOf(int stage) const {
    std::vector<std::string> workers;
    for (int worker = stage; worker < arguments_.workers(); worker += arguments_.stages()) {
      workers.push_back(arguments_.cluster.empty() ? absl::StrCat("worker ", worker)
                                                   : arguments_.cluster[worker]);
    }
    return workers;
  }

  void DrawCard(int index) {
    const Plan::Stage& stage = plan_.stages[index];
    const Card& card = cards_[index];
    const std::string title = absl::StrCat("Stage ", index);
    const std::vector<std::string> workers = WorkersOf(index);
    std::vector<std::string> tip = {
        absl::StrCat(title, ", on ", absl::StrJoin(workers, ", ")),
        absl::StrCat("activations: ", FormatBytes(stage.activation_bytes))};
    if (!stage.nodes.empty()) {
      tip.push_back("first node: " + Shorten(stage.nodes.front(), kTipColumns));
      tip.push_back("last node: " + Shorten(stage.nodes.back(), kTipColumns));
    }
    svg_.BeginGroup("stage", tip);
    for (int behind = std::min(arguments_.replicas, 3) - 1; behind >= 0; --behind) {
      const int offset = behind * kReplicaOffset;
      svg_.Box("card", {kMargin - offset, card.top + offset}, kCardWidth, card.height, 6);
    }

    constexpr size_t kWorkerColumns = 30;
    const int left = kMargin + kPadding;
    const std::string others =
        workers.size() > 1 ? absl::StrCat(" and ", workers.size() - 1, " more") : "";
    svg_.Text("heading strong", {left, card.top + 24}, {{"", title}});
    svg_.Text(
        "faint right", {kCardRight - kPadding, card.top + 24},
        {{"", absl::StrCat(Count(std::ssize(stage.nodes), "node"), " on ", stage.device, ", ")},
         {"name", Shorten(workers[0], kWorkerColumns - others.size()) + others}});
    DrawBar("cost", card.top + 47, stage.cost / most_cost_,
            absl::StrFormat("%.0f%%", total_cost_ > 0 ? 100 * stage.cost / total_cost_ : 0));
    DrawBar("weights", card.top + 67,
            static_cast<double>(stage.weight_bytes) / static_cast<double>(most_weights_),
            FormatBytes(stage.weight_bytes));
    if (!stage.nodes.empty()) {
      DrawNode("from", card.top + 86, stage.nodes.front());
      DrawNode("to", card.top + 102, stage.nodes.back());
    }
    svg_.EndGroup();
  }

  void DrawNode(std::string_view which, int baseline, std::string_view name) {
    svg_.Text("faint", {kMargin + kPadding, baseline}, {{"", std::string(which)}});
    svg_.Text("name faint", {kValueLeft, baseline}, {{"", Shorten(name, kNodeColumns)}});
  }

  // `share` is of the greatest among the stages, and not a number if that is 0.
  void DrawBar(std::string_view what, int baseline, double share, const std::string& amount) {
    const int width = share > 0 ? static_cast<int>(std::ceil(share * kBarWidth)) : 0;
    svg_.Text("faint", {kMargin + kPadding, baseline}, {{"", std::string(what)}});
    svg_.Box(what, {kValueLeft, baseline - 10}, width, 11, 2);
    svg_.Text("strong", {kValueLeft + width + 8, baseline}, {{"", amount}});
  }

  // Begins the arrow's group too. `at` is on the baseline of the first of two lines.
  void BeginArrow(std::string_view style, const Bundle& bundle, Svg::Point at, size_t columns) {
    const std::string transport = transports_.Between(bundle.from, bundle.to);
    std::vector<std::string> tip = {absl::StrCat("Stage ", bundle.from, " to stage ", bundle.to,
                                                 ", expected transport: ", transport)};
    for (const Plan::Edge& edge : bundle.edges) {
      tip.push_back(absl::StrCat(FormatBytes(edge.bytes), ": ", Shorten(edge.value, kTipColumns)));
    }
    svg_.BeginGroup(absl::StrCat("edge ", style), tip);

    constexpr size_t kTransportColumns = 17;
    svg_.Text(
        "", at,
        {{"strong", FormatBytes(bundle.bytes)},
         {"faint", bundle.skips() ? absl::StrCat(" from stage ", bundle.from, " by ") : " by "},
         {"strong", Shorten(transport, kTransportColumns)},
         {"faint", " (expected)"}});
    const std::string others =
        bundle.edges.size() > 1 ? absl::StrCat(" and ", bundle.edges.size() - 1, " more") : "";
    svg_.Text("name faint", {at.x, at.y + 15},
              {{"", Shorten(bundle.edges[0].value, columns - others.size()) + others}});
  }

  // Straight down to the next card.
  void DrawStep(const Bundle& bundle) {
    const int x = kMargin + 40;
    const int start = cards_[bundle.from].bottom();
    const int end = cards_[bundle.to].top;
    const int neck = end - kHeadLength;
    BeginArrow("next", bundle, {x + 20, start + 25}, kStepColumns);
    svg_.Line("line", ThicknessOf(bundle.bytes), {{x, start}, {x, neck}});
    svg_.Polygon("head", {{x - kHeadSpread, neck}, {x + kHeadSpread, neck}, {x, end}});
    svg_.EndGroup();
  }

  // Out to its lane, along that, and back in at the height `y`.
  void DrawSkip(const Bundle& bundle, int y) {
    const int x = LaneLine(bundle.lane);
    const int start = cards_[bundle.from].DepartureLine();
    const int neck = kCardRight + kHeadLength;
    BeginArrow(absl::StrCat("lane", bundle.lane % kLaneColours), bundle, {neck + 8, y - 23},
               kLabelColumns);
    svg_.Line("line", ThicknessOf(bundle.bytes),
              {{kCardRight, start}, {x, start}, {x, y}, {neck, y}});
    svg_.Polygon("head", {{neck, y - kHeadSpread}, {neck, y + kHeadSpread}, {kCardRight, y}});
    svg_.Dot("head", {kCardRight, start}, 4);
    svg_.Dot("head", {x, y}, 3);  // Tells a branch from a crossing.
    svg_.EndGroup();
  }

  // Returns the baseline of the last.
  int DrawNotes(int y) {
    svg_.Text("faint", {kMargin, y}, {{"", "Costs and sizes are estimates for one step."}});
    if (!bundles_.empty()) {
      y += kNoteHeight;
      svg_.Text("faint", {kMargin, y},
                {{"", "Transports are expected from the flags and this machine's plugins."}});
    }
    std::vector<std::string> guesses = plan_.assumptions;
    if (guesses.size() > kMostAssumptions) {
      guesses.resize(kMostAssumptions);
      guesses.back() =
          absl::StrCat("and ", plan_.assumptions.size() - kMostAssumptions + 1, " more");
    }
    for (const std::string& guess : guesses) {
      y += kNoteHeight;
      svg_.Text("name faint", {kMargin, y}, {{"", Shorten(guess, kNoteColumns)}});
    }
    return y;
  }

  const Plan& plan_;
  const Arguments& arguments_;
  const TransportForecast& transports_;
  const std::vector<Bundle> bundles_;
  double total_cost_ = 0;
  double most_cost_ = 0;
  uint64_t total_weights_ = 0;
  uint64_t most_weights_ = 0;
  std::vector<Card> cards_;
  Svg svg_;
};

}  // namespace

std::string DrawPlan(const Plan& plan, const Arguments& arguments,
                     const TransportForecast& transports) {
  return Drawing(plan, arguments, transports).Draw();
}

}  // namespace weft::cli
