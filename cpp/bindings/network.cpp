#include <limits>
#include <mutex>

#include "bindings/convert.hpp"
#include "network/inference.hpp"
#include "network/trainer.hpp"

namespace eigencoder::bindings {
namespace {

Options options_of(py::handle fields) {
  require(py::isinstance<py::dict>(fields), "expected a dict of options");
  Options options;
  for (const auto [key, value] : py::reinterpret_borrow<py::dict>(fields)) {
    auto name = key.cast<std::string>();
    if (py::isinstance<py::str>(value)) {
      options.set(std::move(name), value.cast<std::string>());
    } else if (py::isinstance<py::float_>(value)) {
      options.set(std::move(name), value.cast<double>());
    } else if (!value.is_none()) {
      options.set(std::move(name), value.cast<Index>());
    }
  }
  return options;
}

// Each node is (op, the places of its inputs, options).
Graph graph_of(const py::list& nodes) {
  Graph graph;
  for (const py::handle item : nodes) {
    const auto [op, inputs, options] = fields_of<3>(item);
    Node node{op.cast<std::string>(), {}, options_of(options)};
    for (const py::handle input : inputs) {
      node.inputs.push_back(input.cast<Index>());
      require(node.inputs.back() >= 0 && node.inputs.back() < std::ssize(graph),
              "a node's input must be an earlier node");
    }
    graph.push_back(std::move(node));
  }
  require(!graph.empty(), "a graph needs a node");
  return graph;
}

std::vector<DenseView> tensor_views(py::handle tensors) {
  // Only a list or a tuple is sure to keep its items alive for the views.
  require(py::isinstance<py::list>(tensors), "expected a list of tensors");
  std::vector<DenseView> views(PyList_GET_SIZE(tensors.ptr()));
  for (Index i = 0; i < std::ssize(views); ++i) {
    views[i] = dense_view(PyList_GET_ITEM(tensors.ptr(), i));
  }
  return views;
}

// (parts, scaling)
Table table_of(py::handle table) {
  const auto [parts, scaling] = fields_of<2>(table);
  return table_view(parts, scaling);
}

Examples examples_of(Table inputs, py::handle targets, py::handle weights) {
  Examples examples{std::move(inputs), targets.is_none() ? Table{} : table_of(targets)};
  require(targets.is_none() || examples.targets.rows == examples.inputs.rows,
          "inputs and targets differ in their number of rows");
  examples.weights = optional_vector(weights, examples.inputs.rows);
  return examples;
}

// (inputs, targets or None, weights or None)
Examples examples_of(py::handle examples) {
  const auto [inputs, targets, weights] = fields_of<3>(examples);
  return examples_of(table_of(inputs), targets, weights);
}

TrainingSettings settings_of(const Options& options) {
  const TrainingSettings settings{
      .precision = float_type(options.flag("single")),
      .bfloat16 = options.flag("bfloat16"),
      .batch_size = options.integer("batch_size"),
      .optimizer = options.choice<Optimizer>(
          "optimizer",
          {{"adam", Optimizer::adam}, {"muon", Optimizer::adam}, {"sgd", Optimizer::sgd}}),
      .momentum = options.number("momentum"),
      .weight_decay = options.number("weight_decay"),
      .weight_elimination = options.number("weight_elimination"),
      .trim_fraction = options.number("trim_fraction"),
      .seed = static_cast<std::uint64_t>(options.integer("seed"))};
  require(settings.batch_size > 0 && settings.batch_size <= std::numeric_limits<int>::max(),
          "batch_size is out of range");
  require(settings.trim_fraction >= 0 && settings.trim_fraction < 1,
          "trim_fraction is out of range");
  return settings;
}

std::span<const std::int64_t> rows_of(const Examples& examples, py::handle numbers) {
  const auto rows = vector_view<std::int64_t>(numbers);
  require(std::ranges::all_of(rows, [&](Index i) { return i >= 0 && i < examples.inputs.rows; }),
          "a row number is out of range");
  return rows;
}

// Its lists have an array for each trained tensor.
class BoundTrainer {
 public:
  BoundTrainer(const Graph& graph, py::handle tensors, const py::list& trained,
               const py::list& penalised, const py::list& orthogonal, py::handle examples,
               py::handle settings)
      : shapes_(tensor_views(tensors)), settings_(settings_of(options_of(settings))) {
    std::vector<Role> roles(shapes_.size(), Role::fixed);
    for (const py::handle place : trained) roles[tensor_place(place)] = Role::trained;
    for (const py::handle place : penalised) roles[tensor_place(place)] = Role::penalised;
    for (const py::handle place : orthogonal) roles[tensor_place(place)] = Role::orthogonal;
    for (Index i = 0; i < std::ssize(roles); ++i) {
      if (roles[i] != Role::fixed) trained_.push_back(i);
    }
    require(!trained_.empty(), "at least one tensor must be trained");
    const Examples first = examples_of(examples);
    columns_ = {first.inputs.cols, first.targets.cols};
    trainer_ = Trainer::create(graph, shapes_, roles, first, settings_);
  }

  double train(py::handle given, py::handle order_array, py::handle rate_array,
               std::int64_t steps_taken, int threads) {
    const auto lock = claim();
    const Examples examples = fitting_examples(given);
    const auto order = rows_of(examples, order_array);
    const auto rates = vector_view<double>(rate_array);
    require(std::ssize(rates) == ceil_div(std::ssize(order), settings_.batch_size),
            "each batch needs one learning rate");
    require(steps_taken >= 0 && steps_taken < std::numeric_limits<Index>::max() / 2,
            "the step count is out of range");
    return compute(threads, [&](Resources resources) {
      return trainer_->train(examples, order, rates, steps_taken, resources);
    });
  }

  double rounding_share(py::handle given, py::handle row_array, int threads) {
    const auto lock = claim();
    const Examples examples = fitting_examples(given);
    const auto rows = rows_of(examples, row_array);
    require(!rows.empty(), "expected some rows");
    return compute(threads, [&](Resources resources) {
      return trainer_->rounding_share(examples, rows, resources);
    });
  }

  py::tuple gradients(py::handle given, int threads) {
    const auto lock = claim();
    const Examples examples = fitting_examples(given);
    py::list arrays;
    const std::vector<Output> outputs = allocate(arrays);
    const double loss = compute(threads, [&](Resources resources) {
      return trainer_->gradients(examples, outputs, resources);
    });
    return py::make_tuple(loss, arrays);
  }

  template <Slot Which>
  py::list read() {
    const auto lock = claim();
    py::list arrays;
    const std::vector<Output> outputs = allocate(arrays);
    for (std::size_t i = 0; i < outputs.size(); ++i) trainer_->read(Which, trained_[i], outputs[i]);
    return arrays;
  }

  void set_moments(py::handle velocity, py::handle mean_square) {
    const auto lock = claim();
    write(Slot::velocity, tensor_views(velocity));
    write(Slot::mean_square, tensor_views(mean_square));
  }

 private:
  std::unique_lock<std::mutex> claim() {
    std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) throw std::runtime_error("the trainer is in use by another thread");
    return lock;
  }

  [[nodiscard]] Index tensor_place(py::handle number) const {
    const auto place = number.cast<Index>();
    require(place >= 0 && place < std::ssize(shapes_), "a tensor is missing");
    return place;
  }

  [[nodiscard]] Examples fitting_examples(py::handle given) const {
    Examples examples = examples_of(given);
    require(columns_ == std::pair(examples.inputs.cols, examples.targets.cols),
            "the examples do not have the columns that the trainer was made for");
    return examples;
  }

  void write(Slot slot, const std::vector<DenseView>& arrays) {
    require(arrays.size() == trained_.size(), "expected one array per trained tensor");
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const DenseView& shape = shapes_[trained_[i]];
      require(arrays[i].rows == shape.rows && arrays[i].cols == shape.cols,
              "an array does not have its tensor's shape");
      trainer_->write(slot, trained_[i], arrays[i]);
    }
  }

  std::vector<Output> allocate(py::list& arrays) const {
    std::vector<Output> outputs;
    for (const Index tensor : trained_) {
      const Result result(shapes_[tensor].rows, shapes_[tensor].cols, settings_.precision);
      arrays.append(result.array);
      outputs.push_back(result.output);
    }
    return outputs;
  }

  std::vector<DenseView> shapes_;  // their data is not read after construction
  std::vector<Index> trained_;
  std::pair<Index, Index> columns_;
  TrainingSettings settings_;
  std::unique_ptr<Trainer> trainer_;
  std::mutex busy_;
};

// None if a value was not finite. `threads` is a number, or a function that counts them.
py::object infer(const Graph& graph, py::handle tensors, const Examples& examples, bool single,
                 std::uint64_t seed, py::handle output_scaling, bool single_output,
                 py::handle threads) {
  const std::vector<DenseView> views = tensor_views(tensors);
  const auto inference = Inference::bind(graph, views, examples, float_type(single));
  const Scaling undo =
      output_scaling.is_none() ? Scaling{} : scaling_view(output_scaling, inference->width());
  const Result result(examples.inputs.rows, inference->width(), float_type(single_output));
  const auto run = [&](Resources resources) {
    return inference->run(seed, undo, result.output, resources);
  };
  // A call of a few microseconds is spared the count, and keeps the GIL, which it might wait far
  // longer to get back.
  if (inference->work() < kSmallestTeamWork) return run({}) ? py::object(result.array) : py::none();
  const bool counts = PyCallable_Check(threads.ptr()) != 0;
  const int count = counts ? threads().cast<int>() : threads.cast<int>();
  return compute(count, run) ? py::object(result.array) : py::none();
}

// A graph that has been read once, and the threads that its calls may use.
struct BoundGraph {
  Graph graph;
  py::object threads;

  [[nodiscard]] py::object run(py::handle tensors, py::handle parts, py::handle scaling,
                               py::handle undo, bool single, bool single_output) const {
    const Examples examples{table_view(parts, scaling), {}};
    return infer(graph, tensors, examples, single, 0, undo, single_output, threads);
  }

  // For one array, whose type the result follows. A function is quicker to call than a method.
  [[nodiscard]] py::cpp_function runner() const {
    return {[self = std::make_shared<BoundGraph>(*this)](py::handle tensors, py::handle array,
                                                         py::handle scaling, py::handle undo,
                                                         py::handle single) {
      const Examples examples{table_view(array, scaling), {}};
      const bool narrow = std::get<DenseView>(examples.inputs.parts[0]).dtype == Dtype::f32;
      return infer(self->graph, tensors, examples, single.is_none() ? narrow : single.cast<bool>(),
                   0, undo, narrow, self->threads);
    }};
  }

  [[nodiscard]] py::object measure(py::handle tensors, py::handle examples, bool single,
                                   std::uint64_t seed) const {
    return infer(graph, tensors, examples_of(examples), single, seed, py::none(), false, threads);
  }

  [[nodiscard]] std::unique_ptr<BoundTrainer> trainer(py::handle tensors, const py::list& trained,
                                                      const py::list& penalised,
                                                      const py::list& orthogonal,
                                                      py::handle examples,
                                                      py::handle settings) const {
    return std::make_unique<BoundTrainer>(graph, tensors, trained, penalised, orthogonal, examples,
                                          settings);
  }
};

// Made by factories alone, so that Python cannot reach an instance that was never constructed.
template <class Bound>
py::class_<Bound> handle_class(py::module_& module, const char* name) {
  return py::class_<Bound>(module, name, py::module_local(), py::is_final(),
                           py::custom_type_setup([](PyHeapTypeObject* type) {
                             type->ht_type.tp_flags |= Py_TPFLAGS_DISALLOW_INSTANTIATION;
                           }));
}

}  // namespace

void bind_network(py::module_& module) {
  handle_class<BoundTrainer>(module, "Trainer")
      .def("train", &BoundTrainer::train)
      .def("rounding_share", &BoundTrainer::rounding_share)
      .def("gradients", &BoundTrainer::gradients)
      .def("values", &BoundTrainer::read<Slot::value>)
      .def("velocity", &BoundTrainer::read<Slot::velocity>)
      .def("mean_square", &BoundTrainer::read<Slot::mean_square>)
      .def("set_moments", &BoundTrainer::set_moments);
  handle_class<BoundGraph>(module, "Program")
      .def("runner", &BoundGraph::runner)
      .def("run", &BoundGraph::run)
      .def("measure", &BoundGraph::measure)
      .def("trainer", &BoundGraph::trainer);
  module.def("compile", [](const py::list& nodes, py::object threads) {
    return BoundGraph{graph_of(nodes), std::move(threads)};
  });
}

}  // namespace eigencoder::bindings
