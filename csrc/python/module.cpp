#include "copy/isa.h"
#include "python/bindings.h"

PYBIND11_MODULE(_C, module) {
  // Each docstring starts with its signature in the form that inspect reads.
  pybind11::options options;
  options.disable_function_signatures();

  tde::bind_constructors(module);
  tde::bind_describe(module);
  tde::bind_device_types(module);
  tde::bind_copy_into(module);
  tde::bind_export(module);
  tde::bind_collate(module);
  tde::register_operators();
  module.def("_force_portable", tde::copy::force_portable, pybind11::arg("forced"));
}
