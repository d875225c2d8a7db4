#include "sources/libraries.h"

#include <dlfcn.h>

#include <array>

#include "runtime/upcalls.h"
#include "sources/images/pillow.h"
#include "sources/images/resized.h"
#include "sources/protocols/protocols.h"
#include "sources/tables/pandas.h"
#include "sources/tables/pyarrow.h"
#include "sources/tables/pyarrow_table.h"

namespace tde {
namespace {

Reading refuse_sparse(py::handle object, const Traits& /*traits*/, Attempt& /*attempt*/) {
  fail(PyExc_TypeError, "expected a dense array, but found the sparse ", type_name(object),
       "; call .toarray() first, or as_tensors() for a sparse tensor");
}

/// Such an object offers only __array__, which turns nulls into NaN.
Reading read_outdated(py::handle object, const Traits& traits, Attempt& attempt) {
  if (attempt.rules == Rules::Batch) {
    upcall::refuse_outdated(object);
  }
  if (const auto nulls = upcall::count_nulls(object).cast<int64_t>(); nulls > 0) {
    raise_nulls(nulls, "");
  }
  return try_protocols(object, traits, attempt);
}

constexpr Library kUnknownLibrary;

constexpr unsigned kDLPack = offer_bit(Offer::DLPack);
constexpr unsigned kArrow = offer_bit(Offer::ArrowArray) | offer_bit(Offer::ArrowStream);

/// The first row that matches a class, or any of its bases, is the one that applies.
constexpr std::array kLibraries{
    Library{.package = "array"},
    Library{.package = "astropy.utils.masked",
            .take_apart = &upcall::take_numpy_apart,
            .has_mask = true},
    Library{.package = "builtins", .class_suffix = "bytearray"},
    Library{.package = "builtins", .class_suffix = "bytes"},
    Library{.package = "builtins", .class_suffix = "memoryview"},
    Library{.package = "dask"},
    // Hugging Face's classes wrap a pyarrow Table, and offer none of its protocols.
    Library{.package = "datasets.arrow_dataset",
            .class_suffix = "Dataset",
            .take_apart = &upcall::take_datasets_apart},
    Library{.package = "datasets.arrow_dataset",
            .class_suffix = "Column",
            .to_dataset = &upcall::dataset_of_hub_column},
    Library{.package = "datasets.table",
            .class_suffix = "Table",
            .take_apart = &upcall::take_datasets_apart},
    Library{.package = "h5py"},
    Library{.package = "jax", .immutable = true, .misreads_no_stream = true},
    Library{
        .package = "jaxlib", .binary = "/jaxlib/", .immutable = true, .misreads_no_stream = true},
    Library{.package = "numpy.ma",
            .class_suffix = "MaskedConstant",
            .take_apart = &upcall::take_numpy_apart,
            .has_mask = true,
            .is_null = true},
    Library{.package = "numpy.ma", .take_apart = &upcall::take_numpy_apart, .has_mask = true},
    Library{.package = "numpy", .take_apart = &upcall::take_numpy_apart},
    Library{.package = "pandas", .class_suffix = "NAType", .is_null = true},
    Library{.package = "pandas", .class_suffix = "NaTType", .is_null = true},
    // Before version 3, pandas does not say that its arrays are read-only.
    Library{.package = "pandas",
            .immutable = true,
            .read = read_pandas,
            .take_apart = &upcall::take_pandas_apart,
            .by_position = "iloc",
            .nan_is_missing = true},
    // Its Arrow export has no shape and no mode, so only its own reader can use it.
    Library{
        .package = "PIL.Image", .class_suffix = "Image", .skipped = kArrow, .read = read_pillow},
    Library{.package = "polars",
            .immutable = true,
            .has_old_versions = true,
            .take_apart = &upcall::take_polars_apart},
    // Its DLPack export of tensors has the wrong strides for some permutations, and hides nulls.
    Library{.package = "pyarrow",
            .class_suffix = "FixedShapeTensorArray",
            .immutable = true,
            .skipped = kDLPack,
            .has_wrong_dlpack = true,
            .has_old_versions = true},
    Library{.package = "pyarrow",
            .class_suffix = "FixedShapeTensorScalar",
            .immutable = true,
            .has_wrong_dlpack = true,
            .read = read_pyarrow_extension_row},
    Library{.package = "pyarrow",
            .class_suffix = "ExtensionArray",
            .immutable = true,
            .skipped = kDLPack,
            .has_old_versions = true},
    Library{.package = "pyarrow",
            .class_suffix = "ExtensionScalar",
            .immutable = true,
            .read = read_pyarrow_extension_row},
    // It declines DLPack for every list, and its exception costs more than the conversion.
    Library{.package = "pyarrow",
            .class_suffix = "ListArray",
            .immutable = true,
            .skipped = kDLPack,
            .has_old_versions = true},
    Library{.package = "pyarrow",
            .class_suffix = "ListScalar",
            .immutable = true,
            .read = read_pyarrow_list_row},
    Library{.package = "pyarrow",
            .class_suffix = ".ChunkedArray",
            .immutable = true,
            .stream_holds_buffers = true,
            .has_old_versions = true,
            .take_apart = &upcall::take_pyarrow_apart},
    Library{.package = "pyarrow",
            .class_suffix = ".Table",
            .immutable = true,
            .stream_holds_buffers = true,
            .has_old_versions = true,
            .read = read_pyarrow_table,
            .take_apart = &upcall::take_pyarrow_apart},
    Library{.package = "pyarrow",
            .binary = "/libarrow",
            .immutable = true,
            .has_old_versions = true,
            .take_apart = &upcall::take_pyarrow_apart},
    Library{.package = "scipy.sparse", .read = refuse_sparse, .is_sparse = true},
    Library{.package = "tensordict", .is_container = true},
    Library{.package = "torch_dlpack_ext", .class_suffix = "Dataset", .is_dataset = true},
    Library{.package = "torch_dlpack_ext", .class_suffix = "Resized", .read = read_resized},
    Library{.package = "torch_dlpack_ext", .class_suffix = "Samples", .is_dataset = true},
    Library{.package = "transformers", .class_suffix = "BatchEncoding", .is_container = true},
    // xarray's Arrow stream is a table of its coordinates and values, and its items are more
    // arrays.
    Library{.package = "xarray", .skipped = kArrow, .yields = Yields::NoRows},
    Library{.package = "zarr"},
};

template <class Change>
constexpr auto changed_libraries(Change change) {
  auto rows = kLibraries;
  std::ranges::for_each(rows, change);
  return rows;
}

constexpr auto kOutdatedLibraries = changed_libraries([](Library& row) {
  row.skipped |= kArrow;
  row.read = read_outdated;
  row.take_apart = &upcall::refuse_outdated;
});

constexpr auto kLibrariesByTable =
    changed_libraries([](Library& row) { row.exports_by_table = true; });

/// What a row of kLibraries is for the version of its library that is loaded.
const Library* for_version(const Library* row, py::handle library_class) {
  if (!row->has_old_versions) {
    return row;
  }
  const size_t index = row - kLibraries.begin();
  if (!upcall::version_problem(library_class).is_none()) {
    return &kOutdatedLibraries.at(index);
  }
  return upcall::needs_table(library_class).cast<bool>() ? &kLibrariesByTable.at(index) : row;
}

}  // namespace

std::pair<const Library*, py::object> library_of_class(PyTypeObject* type) {
  const Library* best = kLibraries.end();
  py::object matched;
  for (const py::handle base : hold(type->tp_mro)) {
    const std::string module =
        std::string(py::str(py::getattr(base, "__module__", py::none()))) + ".";
    const std::string_view name = reinterpret_cast<PyTypeObject*>(base.ptr())->tp_name;
    const Library* row = std::find_if(kLibraries.begin(), best, [&](const Library& each) {
      return module.starts_with(each.package) && module[each.package.size()] == '.' &&
             name.ends_with(each.class_suffix);
    });
    if (row != best) {
      best = row;
      matched = hold(base);
    }
  }
  return {matched ? for_version(best, matched) : &kUnknownLibrary, matched};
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
  const auto* found = std::ranges::find_if(kLibraries, [&](const Library& row) {
    return !row.binary.empty() && path.find(row.binary) != std::string_view::npos;
  });
  const Library& library = found == kLibraries.end() ? kUnknownLibrary : *found;
  answers.at(next++ % answers.size()) = {function, &library};
  return library;
}

}  // namespace tde
