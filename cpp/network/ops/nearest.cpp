// The numbers of the centres that are nearest each row, over the columns that are not NaN. See
// nearest.py for ties, and for a row that is itself a centre.
//
// A product ranks the centres. Where its rounding leaves the order of training rows in doubt, the
// best few are measured again by their differences.
#include <numeric>

#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Nearest final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Nearest(Binder<Word>& node)
      : Op<Word>(node),
        input_(node.input(0)),
        rows_(node.required("centres", 0, input_.width)),
        columns_(pack<T>(node.shape_of("centres").transposed())),
        terms_(kTerms, columns_.cols()),
        spare_(node.options.flag("are_rows") ? 1 : 0),
        kept_(std::min(node.options.integer("count") + kRivals * spare_, columns_.cols())) {
    node.output.width = node.options.integer("count");
    expect(node.output.width > 0 && node.output.width + spare_ <= kept_ && kept_ <= kMostKept,
           "the number of centres does not suit the number of neighbours");
    for (Index centre = 0; centre < columns_.panels() * kWidth; centre += kLanes<T>) {
      Vec<T> squares = T{0};
      for (Index col = 0; col < input_.width; ++col) {
        squares = fma(columns_.load(col, centre), columns_.load(col, centre), squares);
      }
      const Vec<T> real = Vec<T>::first_lanes(columns_.cols() - centre);
      terms_.store(kSquares, centre, select(real, squares, kInfinity));
    }
    for (Index centre = 0; spare_ > 0 && centre < columns_.cols(); ++centre) {
      *terms_.at(kHandicap, centre) = kHandicapStep * static_cast<T>(centre);
    }
  }

  [[nodiscard]] Work work() const override {
    return {.total = columns_.cols() * (input_.width + 8)};
  }

  void forward(Frame<Word>& frame) const override {
    frame.for_row_blocks(work().total / kElementWork, [&](Range rows) {
      for (Index block = 0; block < ceil_div(rows.size(), kBlockRows); ++block) {
        const Range part = nth_block(block, kBlockRows, rows.size());
        search(frame[input_], {rows.begin + part.begin, rows.begin + part.end},
               frame[this->output_]);
      }
      frame.finish(this->output_, rows, {0, this->output_.width});
    });
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;
  static constexpr Index kBlockRows = 4 * kTileRows;
  static constexpr Index kMostKept = 8;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr Index kRivals = 3;  // ranked beyond those that are wanted
  static constexpr auto kHandicapStep = static_cast<T>(1e-5);
  static constexpr auto kSameRow = static_cast<T>(1e-9);
  static constexpr T kRounding = 32 * std::numeric_limits<T>::epsilon();  // of the squares
  enum Term : std::uint8_t { kSquares, kHandicap, kTerms };

  // The least distances so far, in order.
  struct Ranking {
    std::array<T, kMostKept> distances;
    std::array<Index, kMostKept> places{};

    Ranking() { distances.fill(kInfinity); }

    void offer(T distance, Index place, Index kept) {
      Index rank = kept - 1;
      if (!(distance < distances[rank])) return;
      for (; rank > 0 && distance < distances[rank - 1]; --rank) {
        distances[rank] = distances[rank - 1];
        places[rank] = places[rank - 1];
      }
      distances[rank] = distance;
      places[rank] = place;
    }
  };

  void search(const PanelMatrix<T>& values, Range rows, PanelMatrix<T>& numbers) const {
    PanelMatrix<T> factors(rows.size(), input_.width, Contents::unset);
    PanelMatrix<T> distances(rows.size(), columns_.cols(), Contents::unset);
    const Index most = columns_.panels() * kWidth + 1;
    Scratch<Index> candidates(most);
    std::array<T, kBlockRows> squares{};
    std::array<Index, kBlockRows> gap_counts{};
    for (Index row = 0; row < rows.size(); ++row) {
      Vec<T> total = T{0};
      Vec<T> gaps = T{0};
      for (Index col = 0; col < input_.width; col += kLanes<T>) {
        const Vec<T> x =
            Vec<T>::first_lanes(input_.width - col) & values.load(rows.begin + row, col);
        const Vec<T> present = is_number(x) & x;
        total = fma(present, present, total);
        gaps = gaps + select(is_number(x), T{0}, T{1});
        factors.store(row, col, present * T{-2});
      }
      squares[row] = sum(total);
      gap_counts[row] = static_cast<Index>(sum(gaps));
    }
    for (Index first = 0; first < columns_.cols(); first += kWidth) {
      multiply<T>(factors, {0, rows.size()}, {0, input_.width}, {columns_.at(0, first)}, kWidth,
                  {distances.at(0, first)});
    }
    for (Index row = 0; row < rows.size(); ++row) {
      if (gap_counts[row] > 0) leave_out_gaps(values, rows.begin + row, distances.view(), row);
      Ranking ranking = ranked(distances.view(), row, squares[row],
                               {candidates.data(), static_cast<std::size_t>(most)});
      bool is_centre = false;
      if (spare_ > 0 && is_in_doubt(ranking, squares[row])) {
        ranking = measured(ranking, values, rows.begin + row);
        is_centre = ranking.distances[0] <= kSameRow * (1 + squares[row]);
      }
      if (gap_counts[row] == input_.width) {
        std::iota(ranking.places.begin(), ranking.places.end(), 0);
      }
      for (Index rank = 0; rank < this->output_.width; ++rank) {
        const Index place = ranking.places[rank + (is_centre ? spare_ : 0)];
        *numbers.at(rows.begin + row, rank) = static_cast<T>(place);
      }
    }
  }

  [[nodiscard]] bool is_in_doubt(const Ranking& ranking, T own_squares) const {
    const Index count = this->output_.width;
    const T scale = 1 + own_squares + *terms_.at(kSquares, ranking.places[count]);
    return ranking.distances[0] + own_squares <= (kRounding + kSameRow) * scale ||
           ranking.distances[count] - ranking.distances[count - 1] <= kRounding * scale;
  }

  [[nodiscard]] Ranking measured(const Ranking& rough, const PanelMatrix<T>& values,
                                 Index row) const {
    Ranking exact;
    for (Index rank = 0; rank < kept_; ++rank) {
      const Index centre = rough.places[rank];
      Vec<T> total = T{0};
      for (Index col = 0; col < input_.width; col += kLanes<T>) {
        const Vec<T> difference = values.load(row, col) - rows_.load(centre, col);
        const Vec<T> counted = is_number(difference) & Vec<T>::first_lanes(input_.width - col);
        total = total + (counted & (difference * difference));
      }
      const T distance = sum(total);
      exact.offer(distance + (distance + kSameRow) * *terms_.at(kHandicap, centre), centre, kept_);
    }
    return exact;
  }

  void leave_out_gaps(const PanelMatrix<T>& values, Index source_row, PanelView<T> distances,
                      Index row) const {
    const auto columns = columns_.view();
    for (Index col = 0; col < input_.width; ++col) {
      if (!std::isnan(*values.at(source_row, col))) continue;
      for (Index centre = 0; centre < columns_.cols(); centre += kLanes<T>) {
        const Vec<T> entry = columns.load(col, centre);
        distances.store(row, centre, distances.load(row, centre) - entry * entry);
      }
    }
  }

  // Branches would mostly be mispredicted. A first pass finds the least distance at each place in a
  // panel. Only the few places that hold the best are then searched.
  [[nodiscard]] Ranking ranked(PanelView<T> distances, Index row, T own_squares,
                               std::span<Index> candidates) const {
    const auto terms = terms_.view();
    const Index end = columns_.panels() * kWidth;
    std::array<Vec<T>, kTileVectors> least;
    least.fill(kInfinity);
    for (Index first = 0; first < end; first += kWidth) {
      T* own = distances.at(row, first);
      const T* squares = terms.at(kSquares, first);
      const T* handicaps = terms.at(kHandicap, first);
#pragma GCC unroll 4
      for (Index i = 0; i < kTileVectors; ++i) {
        const Index at = i * kLanes<T>;
        const Vec<T> plain = Vec<T>::load(own + at) + Vec<T>::load(squares + at);
        const Vec<T> distance = fma(plain + own_squares, Vec<T>::load(handicaps + at), plain);
        distance.store(own + at);
        least[i] = select(distance < least[i], distance, least[i]);
      }
    }
    const T bound = bound_from(least);
    std::array<T, kWidth> by_place;
    for (Index i = 0; i < kTileVectors; ++i) least[i].store(&by_place[i * kLanes<T>]);
    std::array<Index, kWidth + 1> places;
    Index place_count = 0;
    for (Index place = 0; place < kWidth; ++place) {
      places[place_count] = place;
      place_count += by_place[place] <= bound ? 1 : 0;
    }
    Index count = 0;
    for (const Index place : std::span(places).first(place_count)) {
      const T* distance = distances.at(row, place);
      for (Index centre = place; centre < end; centre += kWidth) {
        candidates[count] = centre;
        count += *distance <= bound ? 1 : 0;
        distance += distances.panel_stride;
      }
    }
    Ranking ranking;
    for (const Index centre : candidates.first(count)) {
      ranking.offer(*distances.at(row, centre), centre, kept_);
    }
    return ranking;
  }

  // The last of the values that have fewer than kept_ below them.
  [[nodiscard]] T bound_from(const std::array<Vec<T>, kTileVectors>& values) const {
    std::array<T, kWidth> each;
    std::array<Vec<T>, kTileVectors> ranks;
    ranks.fill(T{0});
    for (Index i = 0; i < kTileVectors; ++i) values[i].store(&each[i * kLanes<T>]);
    for (const Vec<T> value : each) {
#pragma GCC unroll 4
      for (Index i = 0; i < kTileVectors; ++i) ranks[i] = ranks[i] + ((value < values[i]) & T{1});
    }
    Vec<T> bound = kept_ > kWidth ? kInfinity : -kInfinity;
    for (Index i = 0; i < kTileVectors; ++i) {
      bound = max(bound, select(ranks[i] < static_cast<T>(kept_), values[i], -kInfinity));
    }
    return largest(bound);
  }

  const Value<Word>& input_;
  PanelMatrix<T> rows_;
  PanelMatrix<T> columns_;  // of the centres, as rows
  PanelMatrix<T> terms_;
  Index spare_;
  Index kept_;
};

const Registration<Nearest> kNearest("nearest");

}  // namespace
}  // namespace eigencoder
