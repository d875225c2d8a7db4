#include "sources/libraries.h"

#include <dlfcn.h>

#include <array>

#include "sources/pandas.h"

namespace tde {
namespace {

Reading refuse_sparse(py::handle object, const Traits& /*traits*/, Refusal& /*refusal*/) {
  fail(PyExc_TypeError, "expected a dense array, but found the sparse ", type_name(object),
       "; call .toarray() first");
}

constexpr Library kUnknownLibrary;

/// The first row that matches is the one that applies.
constexpr std::array kLibraries{
    Library{.package = "jax", .immutable = true},
    Library{.package = "jaxlib", .binary = "/jaxlib/", .immutable = true},
    Library{.package = "numpy.ma", .has_mask = true},
    // Before version 3, pandas does not say that its arrays are read-only.
    Library{.package = "pandas", .immutable = true, .read = read_pandas, .by_position = "iloc"},
    Library{.package = "polars", .immutable = true},
    // pyarrow declines DLPack for every list, and its exception costs more than the conversion.
    Library{.package = "pyarrow",
            .class_suffix = "ListArray",
            .immutable = true,
            .skipped = offer_bit(Offer::DLPack)},
    Library{.package = "pyarrow", .binary = "/libarrow", .immutable = true},
    Library{.package = "scipy.sparse", .read = refuse_sparse},
    // xarray's Arrow stream is a table of its coordinates and values, and its items are more
    // arrays.
    Library{.package = "xarray",
            .skipped = offer_bit(Offer::ArrowArray) | offer_bit(Offer::ArrowStream),
            .yields = Yields::NoRows},
};

const Library& find_library(c10::function_ref<bool(const Library&)> matches) {
  const auto* found = std::ranges::find_if(kLibraries, matches);
  return found == kLibraries.end() ? kUnknownLibrary : *found;
}

}  // namespace

const Library& library_of_class(PyTypeObject* type) {
  for (const py::handle base : hold(type->tp_mro)) {
    const std::string module =
        std::string(py::str(py::getattr(base, "__module__", py::none()))) + ".";
    const std::string_view name = reinterpret_cast<PyTypeObject*>(base.ptr())->tp_name;
    const Library& library = find_library([&](const Library& row) {
      return module.starts_with(std::string(row.package) + ".") && name.ends_with(row.class_suffix);
    });
    if (library.is_known()) {
      return library;
    }
  }
  return kUnknownLibrary;
}

const Library& library_of_function(void* function) {
  // Asking the loader takes microseconds, so the latest answers are kept. The GIL guards them.
  using Answer = std::pair<void*, const Library*>;
  static std::array<Answer, 16> answers{};
  static size_t next = 0;
  if (function == nullptr) {
    return kUnknownLibrary;
  }
  if (const auto* answer = std::ranges::find(answers, function, &Answer::first);
      answer != answers.end()) {
    return *answer->second;
  }
  Dl_info info{};
  const std::string_view path =
      dladdr(function, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
  const Library& library = find_library([&](const Library& row) {
    return !row.binary.empty() && path.find(row.binary) != std::string_view::npos;
  });
  answers.at(next++ % answers.size()) = {function, &library};
  return library;
}

}  // namespace tde
