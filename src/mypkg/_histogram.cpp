// A pybind11 module. Its one other source is _cpp/histogram.cu.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "histogram.hpp"

namespace py = pybind11;
using Doubles = py::array_t<double, py::array::c_style>;

static py::array_t<std::int64_t> count(const Doubles& values, const Doubles& edges) {
  if (edges.size() < 2) throw py::value_error("a histogram needs at least two edges");
  py::array_t<std::int64_t> counts(edges.size() - 1);
  std::int64_t* output = counts.mutable_data();
  {
    py::gil_scoped_release unlocked;
    mypkg::count_into_bins(values.data(), values.size(), edges.data(), edges.size() - 1, output);
  }
  return counts;
}

PYBIND11_MODULE(_histogram, module, py::mod_gil_not_used()) {
  module.def("count", &count, py::arg("values"), py::arg("edges"));
}
