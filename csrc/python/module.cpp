// The extension module, and those of its functions that need no more than a line to bind.
#include "assemble/drop_in/default_collate.h"
#include "assemble/nested/tensor_snapshot.h"
#include "assemble/outbound/copy_into.h"
#include "copy/kernels/table.h"
#include "core/memory/placement.h"
#include "core/memory/segment_pool.h"
#include "python/bindings.h"
#include "runtime/torch_python.h"
#include "sources/images/resized.h"

namespace tde {
namespace {

void bind_copy_into(py::module_& module) {
  module.def(
      "copy_into",
      [](py::handle destination, py::handle source) {
        return enter_from_pybind([&] {
          copy_into(destination, source);
          return py::none();
        });
      },
      py::arg("dst"), py::arg("src"),
      "copy_into(dst, src)\n--\n\n"
      "Write any source into the writable array `dst`, in its dtype and layout, with no "
      "temporary.\n\n"
      "Raises, leaving `dst` untouched: ValueError for another shape or a read-only or\n"
      "self-overlapping `dst`, OverflowError for a value that an integer `dst` cannot hold, and\n"
      "TypeError for complex values into a real `dst`.");
}

void bind_collate(py::module_& module) {
  module.def(
      "_collate",
      [](py::handle batch) { return enter_from_pybind([&] { return collate(batch); }); },
      py::arg("batch"));
}

py::object build_for_parent(py::handle build) {
  using Memory = Placement::Memory;
  const BatchMemory memory(can_send_references() ? Memory::Segment : Memory::Shared);
  py::object batch = build();
  age_segments();
  return batch;
}

py::object into_batch_memory(py::handle tensor) {
  TORCH_CHECK_TYPE(is_tensor(tensor), "expected a tensor");
  return wrap_tensor(PlaceOptions().from(c10::kCPU).settle(unpack_tensor(tensor)));
}

py::object require_values_fit(py::handle tensor, py::handle dtype, py::handle as_items,
                              py::handle name) {
  TORCH_CHECK_TYPE(is_tensor(tensor), "expected a tensor");
  require_tensor_fits(
      tensor, unpack_dtype(dtype).value(), as_items.cast<bool>() ? Rules::Items : Rules::Exact,
      [&](IntArrayRef index) { return name.cast<std::string>() + index_text(index); });
  return py::none();
}

void bind_segments(py::module_& module) {
  define(module, "_build_for_parent", build_for_parent);
  define(module, "_into_batch_memory", into_batch_memory);
  module.def("_make_reference", [](py::handle tensor) {
    const std::optional<std::string> reference =
        is_tensor(tensor) ? make_reference(unpack_tensor(tensor)) : std::nullopt;
    return reference ? py::object(py::bytes(*reference)) : py::none();
  });
  module.def(
      "_follow_reference", [](const py::bytes& reference, py::handle keeps_mapped, py::handle ask) {
        return wrap_tensor(follow_reference(
            reference, [&](int process) { return keeps_mapped(process).cast<bool>(); },
            [&](int process, int descriptor) { return ask(process, descriptor).cast<int>(); }));
      });
  module.def("_trim_idle_segments", trim_idle_segments);
  module.def("_forget_segments_of", forget_segments_of);
  module.def("_forget_all_segments", forget_all_segments);
}

}  // namespace
}  // namespace tde

PYBIND11_MODULE(_C, module) {
  // Each docstring starts with its signature in the form that inspect reads.
  pybind11::options options;
  options.disable_function_signatures();

  tde::bind_constructors(module);
  tde::bind_install(module);
  tde::bind_describe(module);
  tde::bind_device_types(module);
  tde::bind_copy_into(module);
  tde::bind_export(module);
  tde::bind_collate(module);
  tde::bind_batches(module);
  tde::bind_datasets(module);
  tde::bind_segments(module);
  tde::bind_transforms(module);
  tde::register_operators();
  tde::define(module, "_require_fit", tde::require_values_fit);
  tde::define(module, "_taps", tde::taps_of);
  module.def("_force_portable", tde::copy::force_portable, pybind11::arg("forced"));
}
