#include <limits>
#include <mutex>

#include "bindings/convert.hpp"
#include "network/inference.hpp"
#include "network/trainer.hpp"

namespace eigencoder::bindings {
namespace {

// A layer's weights are numbered within `coefs`, and its bias within `intercepts`.
Network network_view(py::handle description) {
  const auto fields = fields_of<3>(description);
  // Only these types keep their items alive for the views.
  require(py::isinstance<py::list>(fields[0]) && py::isinstance<py::list>(fields[1]) &&
              py::isinstance<py::tuple>(fields[2]),
          "coefs_ and intercepts_ must be lists, and the layers a tuple");
  const auto coefs = py::reinterpret_borrow<py::list>(fields[0]);
  const auto intercepts = py::reinterpret_borrow<py::list>(fields[1]);
  const auto layers = py::reinterpret_borrow<py::tuple>(fields[2]);
  Network network;
  network.parameters.reserve(coefs.size() + intercepts.size());
  network.layers.reserve(layers.size());
  for (const py::handle matrix : coefs) network.parameters.push_back(dense_view(matrix));
  for (const py::handle bias : intercepts) network.parameters.push_back(dense_view(bias));
  const auto first_bias = static_cast<Index>(coefs.size());
  for (const py::handle item : layers) {
    const auto field = fields_of<5>(item);
    Layer layer{field[0].cast<Index>(), field[1].cast<Index>(), field[2].cast<bool>(),
                enum_value(field[3], Activation::softmax), field[4].cast<double>()};
    require(layer.weights >= 0 && layer.weights < first_bias &&
                layer.bias < static_cast<Index>(intercepts.size()),
            "coefs_ or intercepts_ has too few entries for the network");
    const DenseView weights = network.weights_of(layer);
    require(network.layers.empty() || weights.rows == network.outputs(),
            "the shapes in coefs_ do not chain from one layer to the next");
    if (layer.bias >= 0) {
      layer.bias += first_bias;
      const DenseView& bias = network.parameters[layer.bias];
      require(bias.rows == 1 && bias.cols == weights.cols,
              "an entry of intercepts_ does not match its layer's width");
    }
    network.layers.push_back(layer);
  }
  require(!network.layers.empty(), "a network needs a layer");
  return network;
}

Query query_view(py::handle network, py::handle parts, py::handle scaling, bool single, bool gaps) {
  Query query{network_view(network), table_view(parts, scaling), float_type(single), gaps};
  require(query.inputs.cols == query.network.inputs(), "the input does not fit the first layer");
  return query;
}

// None, or (parts, scaling).
Table targets_view(py::handle targets, const Table& inputs, Loss loss, Index outputs,
                   Index default_cols) {
  Table table;
  if (!targets.is_none()) {
    const auto [parts, scaling] = fields_of<2>(targets);
    table = table_view(parts, scaling);
    require(table.rows == inputs.rows, "inputs and targets differ in their number of rows");
  }
  require((targets.is_none() ? default_cols : table.cols) ==
              (loss == Loss::class_entropy ? 1 : outputs),
          "the targets do not fit the last layer");
  return table;
}

// `threads` is a number, or a function that counts them. A query of a few microseconds is spared
// the count, and keeps the GIL, which it might wait far longer to get back.
template <class Action>
bool answer(const Query& query, py::handle threads, const Action& action) {
  if (query.work() < kSmallestTeamWork) return action(Resources{});
  const bool counts = PyCallable_Check(threads.ptr()) != 0;
  return compute(counts ? call_python(threads).cast<int>() : threads.cast<int>(), action);
}

py::object predict_rows(py::handle network, py::handle parts, py::handle scaling, bool single,
                        bool gaps, py::handle output_scaling, bool single_output,
                        py::handle threads) {
  const Query query = query_view(network, parts, scaling, single, gaps);
  const Scaling undo = scaling_view(output_scaling, query.network.outputs());
  const Result result(query.inputs.rows, query.network.outputs(), float_type(single_output));
  const bool finite = answer(query, threads, [&](Resources resources) {
    return predict(query, undo, result.output, resources);
  });
  return finite ? py::object(result.array) : py::none();
}

py::object loss_of_rows(py::handle network, py::handle parts, py::handle scaling, bool single,
                        bool gaps, py::handle targets, py::handle loss_code,
                        py::handle column_weights, py::handle threads) {
  const Query query = query_view(network, parts, scaling, single, gaps);
  const Loss loss = enum_value(loss_code, Loss::class_entropy);
  const Index outputs = query.network.outputs();
  const Table expected = targets_view(targets, query.inputs, loss, outputs, query.inputs.cols);
  const DenseView weights =
      optional_vector(column_weights, outputs) ? dense_view(column_weights) : DenseView{};
  py::array_t<double> losses(query.inputs.rows);
  double* data = losses.mutable_data();
  const bool finite = answer(query, threads, [&](Resources resources) {
    return row_losses(query, expected, loss, weights, data, resources);
  });
  return finite ? py::object(losses) : py::none();
}

TrainingSettings settings_view(const py::dict& values, const Network& network) {
  TrainingSettings settings{.precision = float_type(values["single"].cast<bool>()),
                            .bfloat16 = values["bfloat16"].cast<bool>(),
                            .batch_size = values["batch_size"].cast<std::int32_t>(),
                            .frozen_layers = values["frozen_layers"].cast<Index>(),
                            .loss = enum_value(values["loss"], Loss::class_entropy),
                            .noise = enum_value(values["noise"], Noise::salt_and_pepper),
                            .noise_table = {},
                            .optimizer = enum_value(values["optimizer"], Optimizer::sgd),
                            .momentum = values["momentum"].cast<double>(),
                            .weight_decay = values["weight_decay"].cast<double>(),
                            .weight_elimination = values["weight_elimination"].cast<double>(),
                            .trim_fraction = values["trim_fraction"].cast<double>(),
                            .gaps = values["gaps"].cast<bool>(),
                            .seed = values["seed"].cast<std::uint64_t>()};
  require(settings.batch_size > 0, "batch_size must be positive");
  require(settings.trim_fraction >= 0 && settings.trim_fraction < 1,
          "trim_fraction is out of range");
  require(settings.frozen_layers >= 0 && settings.frozen_layers < std::ssize(network.layers),
          "at least one layer must be trained");
  std::vector<int> uses(network.parameters.size());
  for (const Layer& layer : network.layers) {
    require(layer.bias >= 0 && ++uses[layer.bias] == 1 && ++uses[layer.weights] <= 2,
            "each trained layer needs its own bias, and weights may serve two layers at most");
  }
  if (settings.noise != Noise::none) {
    settings.noise_table = dense_view(values["noise_table"]);
    require(settings.noise_table.rows == 3 &&
                settings.noise_table.cols ==
                    network.weights_of(network.layers[settings.frozen_layers]).rows,
            "the noise table does not fit the first trained layer");
  }
  return settings;
}

class BoundTrainer {
 public:
  BoundTrainer(py::handle network, const py::dict& settings)
      : shapes_(network_view(network)),
        settings_(settings_view(settings, shapes_)),
        trainer_(Trainer::create(shapes_, settings_)) {}

  double train(py::handle parts, py::handle scaling, py::handle targets, py::handle weights,
               py::handle order_array, py::handle rate_array, std::int64_t steps_taken,
               int threads) {
    const auto lock = claim();
    const Examples examples = examples_view(parts, scaling, targets, weights);
    const auto order = vector_view<std::int64_t>(order_array);
    const auto rates = vector_view<double>(rate_array);
    require(std::ranges::all_of(order, [&](Index i) { return i >= 0 && i < examples.inputs.rows; }),
            "a row number is out of range");
    require(std::ssize(rates) == ceil_div(std::ssize(order), settings_.batch_size),
            "each batch needs one learning rate");
    require(steps_taken >= 0 && steps_taken < std::numeric_limits<Index>::max() / 2,
            "the step count is out of range");
    return compute(threads, [&](Resources resources) {
      return trainer_->train(examples, order, rates, steps_taken, resources);
    });
  }

  py::tuple gradients(py::handle parts, py::handle scaling, py::handle targets, py::handle weights,
                      int threads) {
    const auto lock = claim();
    const Examples examples = examples_view(parts, scaling, targets, weights);
    py::list arrays;
    const std::vector<Output> outputs = allocate(arrays);
    const double loss = compute(threads, [&](Resources resources) {
      return trainer_->gradients(examples, outputs, resources);
    });
    return py::make_tuple(loss, arrays);
  }

  py::list read(py::handle slot) {
    const auto lock = claim();
    py::list arrays;
    const std::vector<Output> outputs = allocate(arrays);
    for (Index i = 0; i < std::ssize(outputs); ++i) {
      trainer_->read(enum_value(slot, Slot::energy), i, outputs[i]);
    }
    return arrays;
  }

  void set_moments(const py::list& velocity, const py::list& energy) {
    const auto lock = claim();
    const auto moment = [&](const py::list& arrays, Index i) {
      require(arrays.size() == shapes_.parameters.size(), "expected one array per parameter");
      const DenseView matrix = dense_view(arrays[i]);
      require(
          matrix.rows == shapes_.parameters[i].rows && matrix.cols == shapes_.parameters[i].cols,
          "an array does not have its parameter's shape");
      return matrix;
    };
    for (Index i = 0; i < std::ssize(shapes_.parameters); ++i) {
      trainer_->set_moments(i, moment(velocity, i), moment(energy, i));
    }
  }

 private:
  std::unique_lock<std::mutex> claim() {
    std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) throw std::runtime_error("the trainer is in use by another thread");
    return lock;
  }

  Examples examples_view(py::handle parts, py::handle scaling, py::handle targets,
                         py::handle weights) const {
    const Table inputs = table_view(parts, scaling);
    require(inputs.cols == shapes_.inputs(), "the input does not fit the first layer");
    const Index clean_cols = shapes_.weights_of(shapes_.layers[settings_.frozen_layers]).rows;
    return {inputs, targets_view(targets, inputs, settings_.loss, shapes_.outputs(), clean_cols),
            optional_vector(weights, inputs.rows)};
  }

  std::vector<Output> allocate(py::list& arrays) const {
    std::vector<Output> outputs;
    for (const DenseView& shape : shapes_.parameters) {
      const Result result(shape.rows, shape.cols, settings_.precision);
      arrays.append(result.array);
      outputs.push_back(result.output);
    }
    return outputs;
  }

  Network shapes_;  // its data is not read after construction
  TrainingSettings settings_;
  std::unique_ptr<Trainer> trainer_;
  std::mutex busy_;
};

}  // namespace

void bind_network(py::module_& module) {
  module.def("predict", &predict_rows);
  module.def("row_losses", &loss_of_rows);
  // Held behind a factory, so that Python cannot reach an instance that was never constructed.
  py::class_<BoundTrainer>(module, "Trainer", py::module_local(), py::is_final(),
                           py::custom_type_setup([](PyHeapTypeObject* type) {
                             type->ht_type.tp_flags |= Py_TPFLAGS_DISALLOW_INSTANTIATION;
                           }))
      .def("train", &BoundTrainer::train)
      .def("gradients", &BoundTrainer::gradients)
      .def("read", &BoundTrainer::read)
      .def("set_moments", &BoundTrainer::set_moments);
  module.def("trainer", [](py::handle network, const py::dict& settings) {
    return std::make_unique<BoundTrainer>(network, settings);
  });
}

}  // namespace eigencoder::bindings
