// The eigenpairs of diag(poles) + strength * links * links^T, for ascending and distinct poles.
#pragma once

#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/panels.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// The eigenvalues are the roots of 1 / strength + sum(links^2 / (poles - x)), one above each pole.
// A root is kept as its distance from the nearer pole, which the vectors need to full precision.
class SecularEquation {
 public:
  SecularEquation() = default;
  SecularEquation(const Eigen::ArrayXd& poles, const Eigen::ArrayXd& links, double strength)
      : strength_(strength),
        count_(poles.size()),
        poles_(Eigen::ArrayXd::Constant(round_up(count_, kLanes<double>), kFarAway)),
        links_(Eigen::ArrayXd::Zero(poles_.size())),
        origins_(count_),
        offsets_(count_) {
    poles_.head(count_) = poles;
    links_.head(count_) = links;
  }

  bool solve(Team& team) {
    std::atomic<bool> converged = true;
    for_blocks(team, count_, 100, [&](Range roots) {
      for (Index i = roots.begin; i < roots.end; ++i) {
        if (!find_root(i)) converged = false;
      }
    });
    return converged;
  }

  [[nodiscard]] Eigen::ArrayXd roots() const { return origins_ + offsets_; }

  // A row for each of `roots`, with its entries in the given order. They are orthogonal because the
  // links are first replaced by those for which the computed roots are exact (Gu and Eisenstat,
  // 1995).
  [[nodiscard]] PanelMatrix<double> eigenvectors(const std::vector<Index>& roots,
                                                 const std::vector<Index>& order,
                                                 Team& team) const {
    Eigen::ArrayXd exact = links_;
    Eigen::ArrayXd poles = poles_;
    for_blocks(team, count_, 20, [&](Range places) {
      Eigen::ArrayXd gaps(count_);
      for (Index place = places.begin; place < places.end; ++place) {
        const Index j = order[place];
        poles[place] = poles_[j];
        gaps = poles_.head(count_) - poles_[j];
        gaps[j] = strength_;
        const double square = (((origins_ - poles_[j]) + offsets_) / gaps).prod();
        exact[place] = std::copysign(std::sqrt(std::abs(square)), links_[j]);
      }
    });
    PanelMatrix<double> vectors(std::ssize(roots), count_, Contents::unset);
    for_blocks(team, vectors.rows(), 20, [&](Range rows) {
      const PanelView<double> view = vectors.view();
      Eigen::ArrayXd entries(poles.size());
      for (Index row = rows.begin; row < rows.end; ++row) {
        entries = exact / ((poles - origins_[roots[row]]) - offsets_[roots[row]]);
        const double factor = 1 / entries.matrix().norm();
        for (Index col = 0; col < count_; col += kLanes<double>) {
          view.store(row, col, Vec<double>::load(&entries[col]) * factor);
        }
      }
    });
    return vectors;
  }

 private:
  // Where the poles lie that pad the last vector. They have no links.
  static constexpr double kFarAway = 1e100;

  template <class Body>
  void for_blocks(Team& team, Index rows, Index work_per_entry, const Body& body) const {
    constexpr Index kStep = 16;
    team.run(ceil_div(rows, kStep), work_per_entry * rows * count_,
             [&](Index task, int /*thread*/) { body(nth_block(task, kStep, rows)); });
  }

  // The equation at a point, with its terms in two groups: the poles before `split`, and the rest.
  struct Terms {
    double value;
    double lower_slope;
    double upper_slope;
    double rounding;
  };

  [[nodiscard]] Terms evaluate(double origin, double offset, Index split) const {
    using Doubles = Vec<double>;
    struct Group {
      Doubles value = 0.0;
      Doubles slope = 0.0;
    };
    const auto ratios = [&](Index col) {
      return Doubles::load(&links_[col]) / ((Doubles::load(&poles_[col]) - origin) - offset);
    };
    const auto add = [&](Group& group, Doubles ratio, Index col) {
      group = {fma(ratio, Doubles::load(&links_[col]), group.value),
               fma(ratio, ratio, group.slope)};
    };
    // Each group is summed from its far end, where the terms are small.
    Group before;
    Group after;
    const Index edge = split - split % kLanes<double>;
    for (Index col = 0; col < edge; col += kLanes<double>) add(before, ratios(col), col);
    for (Index col = poles_.size() - kLanes<double>; col > edge; col -= kLanes<double>) {
      add(after, ratios(col), col);
    }
    const Doubles shared = ratios(edge);
    const Doubles is_before = Doubles::first_lanes(split - edge);
    add(before, is_before & shared, edge);
    add(after, select(is_before, 0.0, shared), edge);
    const double lower = sum(before.value);
    const double upper = sum(after.value);
    Terms terms{1 / strength_ + lower + upper, sum(before.slope), sum(after.slope), 0};
    terms.rounding = std::numeric_limits<double>::epsilon() *
                     (8 * (std::abs(lower) + std::abs(upper)) + 2 / strength_ +
                      3 * std::abs(offset) * (terms.lower_slope + terms.upper_slope));
    return terms;
  }

  // To the root of a model with one pole for each group, matched in value and slope (Li, 1993).
  // The poles lie at the distances `lower` and `upper`; `beyond` asks for the root above both.
  static double step(const Terms& terms, double lower, double upper, bool beyond) {
    const double c = terms.value - lower * terms.lower_slope - upper * terms.upper_slope;
    const double a =
        (lower + upper) * terms.value - lower * upper * (terms.lower_slope + terms.upper_slope);
    const double b = lower * upper * terms.value;
    const double root = std::copysign(std::sqrt(std::abs(a * a - 4 * b * c)), beyond ? 1 : -1);
    return a * root >= 0 ? (a + root) / (2 * c) : 2 * b / (a - root);
  }

  bool find_root(Index i) {
    constexpr int kMostIterations = 200;
    const bool last = i + 1 == count_;
    double& origin = origins_[i] = poles_[i];
    double low = 0;
    double high = last ? strength_ * links_.square().sum() : (poles_[i + 1] - origin) / 2;
    double& offset = offsets_[i] = high;
    if (count_ == 1) return true;
    const Index split = last ? i : i + 1;
    Terms terms = evaluate(origin, offset, split);
    if (!last && terms.value < 0) {
      origin = poles_[i + 1];
      low = offset = -high;
      high = 0;
    }
    for (int iteration = 0; iteration < kMostIterations; ++iteration) {
      if (std::abs(terms.value) <= terms.rounding) return true;
      (terms.value < 0 ? low : high) = offset;
      double next = offset + step(terms, (poles_[split - 1] - origin) - offset,
                                  (poles_[split] - origin) - offset, last);
      if (!(next > low && next < high)) {
        // A root may lie many orders of magnitude nearer its pole than the last guess.
        next = (low + high) / (low == 0 || high == 0 ? 16 : 2);
        if (!(next > low && next < high)) return true;
      }
      offset = next;
      terms = evaluate(origin, offset, split);
    }
    return false;
  }

  double strength_ = 0;
  Index count_ = 0;
  Eigen::ArrayXd poles_;
  Eigen::ArrayXd links_;
  Eigen::ArrayXd origins_;
  Eigen::ArrayXd offsets_;
};

}  // namespace eigencoder
