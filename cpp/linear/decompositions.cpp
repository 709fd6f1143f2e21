#include "linear/decompositions.hpp"

#include <Eigen/Cholesky>
#include <Eigen/QR>

#include "linear/maps.hpp"

namespace eigencoder {
namespace {

// The factorizations go a panel at a time, so that they can be cancelled in between.
constexpr Index kPanelCols = 96;
// The entries that one step between two checkpoints works on.
constexpr Index kStepEntries = 6'000'000;

using Part = Eigen::Ref<Eigen::MatrixXd>;

// Changes the storage order a few rows at a time, which also keeps them in cache.
template <class Source, class Target>
void copy_rows(const Source& source, Target&& target, Team& team) {
  constexpr Index kRows = 128;
  for (Index first = 0; first < source.rows(); first += kRows) {
    const Index count = std::min(kRows, source.rows() - first);
    target.middleRows(first, count) = source.middleRows(first, count);
    team.checkpoint();
  }
}

template <class Reflections>
void reflect(const Reflections& reflections, Part columns, Team& team) {
  const Index step = std::max(kPanelCols, kStepEntries / columns.rows());
  for (Index first = 0; first < columns.cols(); first += step) {
    columns.middleCols(first, std::min(step, columns.cols() - first)).applyOnTheLeft(reflections);
    team.checkpoint();
  }
}

}  // namespace

void qr(const DenseView& matrix, const Output& q, const Output& r, Resources resources) {
  Team team(resources);
  Eigen::MatrixXd factors(matrix.rows, matrix.cols);
  copy_rows(map_of<double>(matrix), factors, team);
  Eigen::VectorXd strengths(r.rows);
  const auto reflections_of = [&](Range panel) {
    return Eigen::householderSequence(
        factors.block(panel.begin, panel.begin, matrix.rows - panel.begin, panel.size()),
        strengths.segment(panel.begin, panel.size()));
  };
  const Index panels = ceil_div(r.rows, kPanelCols);
  for (Index index = 0; index < panels; ++index) {
    const Range panel = nth_block(index, kPanelCols, r.rows);
    const Index height = matrix.rows - panel.begin;
    Part part = factors.block(panel.begin, panel.begin, height, panel.size());
    strengths.segment(panel.begin, panel.size()) = Eigen::HouseholderQR<Part>(part).hCoeffs();
    reflect(reflections_of(panel).transpose(),
            factors.bottomRightCorner(height, matrix.cols - panel.end), team);
  }
  map_of(r) = factors.topRows(r.rows).triangularView<Eigen::Upper>();
  if (q.data == nullptr) return;
  Eigen::MatrixXd columns = Eigen::MatrixXd::Identity(q.rows, q.cols);
  for (Index index = panels - 1; index >= 0; --index) {
    const Range panel = nth_block(index, kPanelCols, r.rows);
    reflect(reflections_of(panel),
            columns.bottomRightCorner(q.rows - panel.begin, q.cols - panel.begin), team);
  }
  copy_rows(columns, map_of(q), team);
}

bool cholesky(const DenseView& matrix, const Output& factor, Resources resources) {
  Team team(resources);
  const Index size = matrix.rows;
  // The upper factor in rows is the lower factor in columns.
  Eigen::Map<Eigen::MatrixXd> lower(static_cast<double*>(factor.data), size, size);
  copy_rows(map_of<double>(matrix), lower, team);
  for (Index index = 0; index * kPanelCols < size; ++index) {
    const Range panel = nth_block(index, kPanelCols, size);
    const Index rest = size - panel.end;
    Part corner = lower.block(panel.begin, panel.begin, panel.size(), panel.size());
    if (Eigen::LLT<Part>(corner).info() != Eigen::Success) return false;
    if (rest == 0) break;  // Eigen's solver does not take an empty block
    Part below = lower.block(panel.end, panel.begin, rest, panel.size());
    corner.transpose().triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(below);
    lower.bottomRightCorner(rest, rest).selfadjointView<Eigen::Lower>().rankUpdate(below, -1);
    team.checkpoint();
  }
  lower.triangularView<Eigen::StrictlyUpper>().setZero();
  return true;
}

}  // namespace eigencoder
