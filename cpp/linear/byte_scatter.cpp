#include "linear/byte_scatter.hpp"

#include <cmath>

#include "kernels/transfer.hpp"
#include "linear/block_sums.hpp"

namespace eigencoder {
namespace {

using Word = IntegerWord;
constexpr Index kRowsPerWord = kNumbersPerWord<Word>;
// The right factor is the left one less this, where it must fit a signed byte.
constexpr std::uint32_t kRightOffset = kRowsPerWord == 4 ? 128 : 0;

// Packs number(0), number(1) and so on, each below 256.
template <class Number>
Word make_word(const Number& number) {
  std::uint32_t bits = 0;
  for (std::uint32_t i = 0; i < kRowsPerWord; ++i) {
    bits |= std::uint32_t{number(i)} << (i * std::uint32_t{32 / kRowsPerWord});
  }
  return static_cast<Word>(bits);
}

// Signed bytes are read as unsigned ones, 128 higher.
std::uint32_t sign_offset(const DenseView& matrix) { return matrix.dtype == Dtype::i8 ? 128 : 0; }

// A block of rows as both factors of its scatter matrix.
class ByteReader {
 public:
  ByteReader(const DenseView& matrix, Index capacity)
      : matrix_(matrix),
        left_(words_for<Word>(capacity), matrix.cols),
        right_(left_.rows(), kRightOffset != 0 ? matrix.cols : 0) {}

  void read(Range rows, Team& team) {
    constexpr Index kTaskCols = 1024;
    team.run(ceil_div(matrix_.cols, kTaskCols), rows.size() * matrix_.cols * 2,
             [&](Index task, int /*thread*/) {
               const Range cols = nth_block(task, kTaskCols, matrix_.cols);
               pack_left(rows, cols);
               if (kRightOffset != 0) derive_right(rows.size(), cols);
             });
  }

  [[nodiscard]] const PanelMatrix<Word>& left() const { return left_; }
  [[nodiscard]] const PanelMatrix<Word>& right() const {
    return kRightOffset != 0 ? right_ : left_;
  }

 private:
  static constexpr Index kWidth = kPanelWidth<Word>;

  void derive_right(Index rows, Range cols) {
    for (Index word = 0; word < words_for<Word>(rows); ++word) {
      const auto flip = static_cast<std::uint32_t>(
          make_word([&](Index i) { return word * kRowsPerWord + i < rows ? kRightOffset : 0U; }));
      for (Index col = cols.begin; col < cols.end; col += kWidth) {
        const Word* from = left_.at(word, col);
        Word* to = right_.at(word, col);
#pragma omp simd
        for (Index j = 0; j < kWidth; ++j) {
          to[j] = static_cast<Word>(static_cast<std::uint32_t>(from[j]) ^ flip);
        }
      }
    }
  }

  void pack_left(Range rows, Range cols) {
    const PanelView<Word> target = left_.view();
    const std::uint32_t flip = sign_offset(matrix_);
    const Index row_stride = matrix_.row_stride;
    const Index col_stride = matrix_.col_stride;
    const std::byte* first = matrix_.data + rows.begin * row_stride;
    const auto number = [=](Index row, Index byte) {
      return std::to_integer<std::uint32_t>(first[row * row_stride + byte]) ^ flip;
    };
    const auto word_at = [=](Index word, Index byte) {
      return make_word([=](Index i) { return number(word * kRowsPerWord + i, byte); });
    };
    const Index whole_words = rows.size() / kRowsPerWord;
    const Index vector_end = cols.begin + (col_stride == 1 ? cols.size() / kWidth * kWidth : 0);
    for (Index word = 0; word < whole_words; ++word) {
      for (Index col = cols.begin; col < vector_end; col += kWidth) {
        Word* out = target.at(word, col);
#pragma omp simd
        for (Index j = 0; j < kWidth; ++j) out[j] = word_at(word, col + j);
      }
    }
    for (Index col = vector_end; col < cols.end; ++col) {
      Word* out = target.at(0, col);
      for (Index word = 0; word < whole_words; ++word) {
        out[word * kWidth] = word_at(word, col * col_stride);
      }
    }
    // Rows that the last word lacks are zero in both factors.
    const Index done = whole_words * kRowsPerWord;
    for (Index col = cols.begin; done < rows.size() && col < cols.end; ++col) {
      *target.at(whole_words, col) = make_word([&](Index i) {
        return done + i < rows.size() ? number(done + i, col * col_stride) : 0U;
      });
    }
  }

  DenseView matrix_;
  PanelMatrix<Word> left_;
  PanelMatrix<Word> right_;
};

struct ByteSum {
  const Table& table;
  const PanelMatrix<Word>& ones;
  ProductSum<Word> product;
  ProductSum<Word> sums;

  void add(const ByteReader& reader, Range rows, Team& team) {
    const Index depth = words_for<Word>(rows.size());
    product.add(reader.left(), reader.right(), depth, team,
                memory_of(table, {rows.end, rows.end + rows.size()}));
    sums.add(ones, reader.right(), depth, team);
  }

  void merge(const ByteSum& other) {
    product.merge(other.product);
    sums.merge(other.sums);
  }
};

}  // namespace

bool is_shifted_bytes(const Operand& m) {
  const auto* matrix = std::get_if<DenseView>(m.table.parts.data());
  const double* shift = m.table.scaling.shift;
  const double* factor = m.table.scaling.factor;
  const auto is_whole = [](double x) { return std::abs(x) < 256 && x == std::trunc(x); };
  return matrix != nullptr && (matrix->dtype == Dtype::u8 || matrix->dtype == Dtype::i8) &&
         m.table.parts.size() == 1 && !m.transposed && m.weights == nullptr && factor == nullptr &&
         (shift == nullptr || std::all_of(shift, shift + matrix->cols, is_whole));
}

// Words of two numbers take a separate addition, which not every CPU overlaps with the product.
double byte_product_rate() { return kRowsPerWord == 2 ? 1.5 : kRowsPerWord; }

void byte_scatter(const Table& table, const Output& product, const Output& sums,
                  Resources resources) {
  const auto& matrix = std::get<DenseView>(table.parts.front());
  const Index size = matrix.cols;
  PanelMatrix<Word> ones(kBlockDepth, 1);
  ones.fill(make_word([](Index /*i*/) { return 1U; }));
  Team team(resources);
  const ByteSum total = reduce_blocks(
      matrix.rows, size, size * size, kBlockDepth * kRowsPerWord, team,
      [&](Index capacity) { return ByteReader(matrix, capacity); },
      [&](Index /*capacity*/) {
        return ByteSum{table, ones, {size, size, Shape::symmetric}, {1, size, Shape::general}};
      });

  // Every term is a whole number below 2^53, so moving to the table's origin loses nothing.
  std::vector<double> right_sums(size);
  total.sums.write({right_sums.data(), Dtype::f64, 1, size}, team);
  std::vector<double> origin(size, static_cast<double>(sign_offset(matrix)) - kRightOffset);
  auto* shifted_sums = static_cast<double*>(sums.data);
  for (Index j = 0; j < size; ++j) {
    if (table.scaling.shift != nullptr) origin[j] += table.scaling.shift[j];
    shifted_sums[j] = right_sums[j] - static_cast<double>(matrix.rows) * origin[j];
  }
  total.product.write(product, team, [&](Index i, Index j, double sum) {
    return sum - kRightOffset * right_sums[j] - origin[i] * shifted_sums[j] -
           right_sums[i] * origin[j];
  });
}

}  // namespace eigencoder
