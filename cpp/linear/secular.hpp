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
  SecularEquation(Eigen::ArrayXd poles, Eigen::ArrayXd links, double strength)
      : poles_(std::move(poles)),
        links_(std::move(links)),
        strength_(strength),
        count_(poles_.size()),
        origins_(count_),
        offsets_(count_) {}

  bool solve(Team& team) {
    std::atomic<bool> converged = true;
    for_blocks(team, 100, [&](Range roots) {
      Eigen::ArrayXd ratios(count_);
      for (Index i = roots.begin; i < roots.end; ++i) {
        if (!find_root(i, ratios)) converged = false;
      }
    });
    return converged;
  }

  [[nodiscard]] Eigen::ArrayXd roots() const { return origins_ + offsets_; }

  // One row per root, with its entries in the given order. They are orthogonal because the links
  // are first replaced by those for which the computed roots are exact (Gu and Eisenstat, 1995).
  [[nodiscard]] PanelMatrix<double> eigenvectors(const std::vector<Index>& order,
                                                 Team& team) const {
    Eigen::ArrayXd exact(count_);
    for_blocks(team, 20, [&](Range places) {
      Eigen::ArrayXd gaps(count_);
      for (Index place = places.begin; place < places.end; ++place) {
        const Index j = order[place];
        gaps = poles_ - poles_[j];
        gaps[j] = strength_;
        const double square = (((origins_ - poles_[j]) + offsets_) / gaps).prod();
        exact[place] = std::copysign(std::sqrt(std::abs(square)), links_[j]);
      }
    });
    const Eigen::ArrayXd poles = poles_(order);
    PanelMatrix<double> vectors(count_, count_, Contents::unset);
    for_blocks(team, 20, [&](Range roots) {
      Eigen::ArrayXd entries = Eigen::ArrayXd::Zero(round_up(count_, kLanes<double>));
      for (Index i = roots.begin; i < roots.end; ++i) {
        entries.head(count_) = exact / ((poles - origins_[i]) - offsets_[i]);
        const double factor = 1 / entries.matrix().norm();
        for (Index col = 0; col < count_; col += kLanes<double>) {
          vectors.store(i, col, Vec<double>::load(&entries[col]) * factor);
        }
      }
    });
    return vectors;
  }

 private:
  template <class Body>
  void for_blocks(Team& team, Index work_per_entry, const Body& body) const {
    constexpr Index kStep = 16;
    team.run(ceil_div(count_, kStep), work_per_entry * count_ * count_,
             [&](Index task, int /*thread*/) { body(nth_block(task, kStep, count_)); });
  }

  // The equation at a point, with its terms in two groups: the poles before `split`, and the rest.
  struct Terms {
    double value;
    double lower_slope;
    double upper_slope;
    double rounding;
  };

  Terms evaluate(double origin, double offset, Index split, Eigen::ArrayXd& ratios) const {
    const Index rest = count_ - split;
    ratios = links_ / ((poles_ - origin) - offset);
    const double lower = (ratios.head(split) * links_.head(split)).sum();
    const double upper = (ratios.tail(rest) * links_.tail(rest)).sum();
    Terms terms{1 / strength_ + lower + upper, ratios.head(split).square().sum(),
                ratios.tail(rest).square().sum(), 0};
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

  bool find_root(Index i, Eigen::ArrayXd& ratios) {
    constexpr int kMostIterations = 200;
    const bool last = i + 1 == count_;
    double& origin = origins_[i] = poles_[i];
    double low = 0;
    double high = last ? strength_ * links_.square().sum() : (poles_[i + 1] - origin) / 2;
    double& offset = offsets_[i] = high;
    if (count_ == 1) return true;
    const Index split = last ? i : i + 1;
    Terms terms = evaluate(origin, offset, split, ratios);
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
      terms = evaluate(origin, offset, split, ratios);
    }
    return false;
  }

  Eigen::ArrayXd poles_;
  Eigen::ArrayXd links_;
  double strength_;
  Index count_;
  Eigen::ArrayXd origins_;
  Eigen::ArrayXd offsets_;
};

}  // namespace eigencoder
