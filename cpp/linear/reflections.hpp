// Many Householder reflections, applied to many vectors as products on the register tile.
#pragma once

#include <vector>

#include "kernels/transfer.hpp"
#include "linear/maps.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// Reflection i is I - strength * v v^T, where v is the first i entries of row i. A group of them,
// in rising order, takes a row z to z - (z V^T) U, where row i of U is strength * v as the group's
// later reflections leave it.
class Reflections {
 public:
  Reflections(const Eigen::Ref<const RowMatrix<double>>& rows, const std::vector<double>& strengths,
              Team& team)
      : groups_(ceil_div(rows.rows(), kGroup)) {
    const Index size = rows.rows();
    team.run(std::ssize(groups_), 2 * kGroup * size * size, [&](Index task, int /*thread*/) {
      const Range group = nth_block(task, kGroup, size);
      RowMatrix<double> v = RowMatrix<double>::Zero(group.size(), group.end);
      Eigen::VectorXd inverse_strengths = Eigen::VectorXd::Ones(group.size());
      for (Index i = group.begin; i < group.end; ++i) {
        if (strengths[i] == 0) continue;
        v.row(i - group.begin).head(i) = rows.row(i).head(i);
        inverse_strengths[i - group.begin] = 1 / strengths[i];
      }
      Eigen::MatrixXd overlaps = Eigen::MatrixXd::Zero(group.size(), group.size());
      overlaps.selfadjointView<Eigen::Upper>().rankUpdate(v);
      overlaps.diagonal() = inverse_strengths;
      groups_[task].transposed = pack<double>(view_of(v).transposed());
      overlaps.triangularView<Eigen::Upper>().solveInPlace(v);
      v = -v;
      groups_[task].change = pack<double>(view_of(v));
    });
  }

  // To the first `count` rows.
  void apply(PanelMatrix<double>& vectors, Index count) const {
    PanelMatrix<double> parts(count, kGroup, Contents::unset);
    for (const auto& [transposed, change] : groups_) {
      for (Index panel = 0; panel < transposed.panels(); ++panel) {
        const Range cols = transposed.panel_cols(panel);
        multiply<double>(vectors, {0, count}, {0, transposed.rows()},
                         {transposed.at(0, cols.begin)}, cols.size(), {parts.at(0, cols.begin)});
      }
      for (Index panel = 0; panel < change.panels(); ++panel) {
        const Range cols = change.panel_cols(panel);
        multiply<double>(parts, {0, count}, {0, change.rows()}, {change.at(0, cols.begin)},
                         cols.size(), {vectors.at(0, cols.begin)}, nullptr, Write::add);
      }
    }
  }

 private:
  static constexpr Index kGroup = 32;

  struct Group {
    PanelMatrix<double> transposed;  // V^T
    PanelMatrix<double> change;      // -U
  };

  static DenseView view_of(const RowMatrix<double>& matrix) {
    constexpr Index kBytes = sizeof(double);
    return {reinterpret_cast<const std::byte*>(matrix.data()),
            Dtype::f64,
            matrix.rows(),
            matrix.cols(),
            matrix.cols() * kBytes,
            kBytes};
  }

  std::vector<Group> groups_;
};

}  // namespace eigencoder
