// What describes a graph and its training. Free of Eigen, so that the bindings compile once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/views.hpp"

namespace eigencoder {

inline void expect(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// The fields of a Python object, by name. One that is None is left out.
class Options {
 public:
  using Value = std::variant<Index, double, std::string>;

  void set(std::string name, Value value) {
    fields_.emplace_back(std::move(name), std::move(value));
  }

  [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
  [[nodiscard]] Index integer(std::string_view name) const { return get<Index>(name); }
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name) != 0; }
  [[nodiscard]] double number(std::string_view name) const {
    const Index* whole = std::get_if<Index>(find(name));
    return whole != nullptr ? static_cast<double>(*whole) : get<double>(name);
  }

  template <class Meaning>
  [[nodiscard]] Meaning choice(
      std::string_view name,
      std::initializer_list<std::pair<std::string_view, Meaning>> meanings) const {
    const auto& given = get<std::string>(name);
    for (const auto& [word, meaning] : meanings) {
      if (word == given) return meaning;
    }
    refuse(name);
  }

 private:
  [[noreturn, gnu::cold]] static void refuse(std::string_view name) {
    throw std::invalid_argument("the option " + std::string(name) + " is missing or unfit");
  }

  // Inline, so that a comparison with a literal takes no call: each use of a graph reads these.
  [[nodiscard, gnu::always_inline]] const Value* find(std::string_view name) const {
    for (const auto& [key, value] : fields_) {
      if (key == name) return &value;
    }
    return nullptr;
  }

  template <class T>
  [[nodiscard, gnu::always_inline]] const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) refuse(name);
    return *value;
  }

  std::vector<std::pair<std::string, Value>> fields_;
};

struct Node {
  std::string op;
  std::vector<Index> inputs;  // earlier nodes
  Options options;            // a tensor is given by its place among the call's
};

// The last node is the result. Shapes are not a part of it: they follow from the tensors.
using Graph = std::vector<Node>;

struct Examples {
  Table inputs;
  Table targets;  // may have no parts
  const double* weights = nullptr;
};

enum class Optimizer : std::uint8_t { adam, sgd };

struct TrainingSettings {
  Dtype precision = Dtype::f32;
  // With float32: products round their factors to bfloat16, if the CPU multiplies those.
  bool bfloat16 = false;
  Index batch_size = 1;
  Optimizer optimizer = Optimizer::adam;
  double momentum = 0;
  double weight_decay = 0;
  double weight_elimination = 0;
  // The share of each batch's worst rows that gives no gradient.
  double trim_fraction = 0;
  std::uint64_t seed = 0;
};

// What training does with a tensor. An orthogonal one is penalised too, and takes Muon's steps.
enum class Role : std::uint8_t { fixed, trained, penalised, orthogonal };

}  // namespace eigencoder
