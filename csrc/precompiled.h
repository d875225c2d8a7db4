// The slow headers that nearly every file outside copy/ includes, compiled once. Each file still
// includes what it uses.
#include <ATen/DLConvertor.h>
#include <ATen/core/Tensor.h>
#include <pybind11/pybind11.h>
