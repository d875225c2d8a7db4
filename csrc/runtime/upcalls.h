// Everything that the native code calls or reads in the Python package. Each is looked up at its
// first use, under the GIL, and kept for good. Its docstring says what it takes.
#pragma once

#include "runtime/interpreter.h"

namespace tde::upcall {

// Work that is left to ATen, for tensors that autograd, a device or a tracer holds.
inline constinit Imported transform("torch_dlpack_ext._aten", "transform");
inline constinit Imported scatter("torch_dlpack_ext._aten", "scatter");
inline constinit Imported refill("torch_dlpack_ext._aten", "refill");
inline constinit Imported resize_by_library("torch_dlpack_ext._images.resized",
                                            "resize_by_library");
inline constinit Imported fill_runs("torch_dlpack_ext._aten", "fill_runs");

// The forms in which an adapter answers.
inline constinit Imported stored_class("torch_dlpack_ext._adapters.forms", "Stored");
inline constinit Imported items_class("torch_dlpack_ext._adapters.forms", "Items");
inline constinit Imported times_class("torch_dlpack_ext._adapters.forms", "Times");
inline constinit Imported arrow_column_class("torch_dlpack_ext._adapters.forms", "ArrowColumn");
inline constinit Imported blocks_class("torch_dlpack_ext._adapters.forms", "Blocks");
inline constinit Imported unfit_class("torch_dlpack_ext._adapters.forms", "Unfit");

// The adapters. Each `take_apart` turns a table into columns, and a column into one of those forms.
inline constinit Imported take_numpy_apart("torch_dlpack_ext._adapters.numpy", "take_apart");
inline constinit Imported flattened("torch_dlpack_ext._adapters.forms", "flattened");
inline constinit Imported take_pandas_apart("torch_dlpack_ext._adapters.pandas", "take_apart");
inline constinit Imported pandas_as_array("torch_dlpack_ext._adapters.pandas", "as_array");
inline constinit Imported take_polars_apart("torch_dlpack_ext._adapters.polars", "take_apart");
inline constinit Imported take_pyarrow_apart("torch_dlpack_ext._adapters.pyarrow", "take_apart");
inline constinit Imported take_datasets_apart("torch_dlpack_ext._adapters.datasets", "take_apart");
inline constinit Imported version_problem("torch_dlpack_ext._adapters.versions", "problem");
inline constinit Imported refuse_outdated("torch_dlpack_ext._adapters.versions", "refuse");
inline constinit Imported count_nulls("torch_dlpack_ext._adapters.versions", "count_nulls");
inline constinit Imported needs_table("torch_dlpack_ext._adapters.versions", "needs_table");
inline constinit Imported as_table("torch_dlpack_ext._adapters.versions", "as_table");
inline constinit Imported of_nested_values("torch_dlpack_ext._adapters.objects",
                                           "of_nested_values");
inline constinit Imported take_scalar_apart("torch_dlpack_ext._adapters.scalars",
                                            "take_scalar_apart");
inline constinit Imported with_text_for_nulls("torch_dlpack_ext._adapters.objects",
                                              "with_text_for_nulls");
inline constinit Imported fields_of_rows("torch_dlpack_ext._adapters.objects", "fields_of_rows");
inline constinit Imported to_sparse_tensor("torch_dlpack_ext._adapters.scipy_sparse",
                                           "to_sparse_tensor");
inline constinit Imported fields_of_container("torch_dlpack_ext._adapters.containers",
                                              "take_apart");
inline constinit Imported rebuild_container("torch_dlpack_ext._adapters.containers", "rebuild");
inline constinit Imported is_only_storage("torch_dlpack_ext._adapters.extensions",
                                          "is_only_storage");
inline constinit Imported rows_of_tensors("torch_dlpack_ext._adapters.extensions",
                                          "rows_of_tensors");
inline constinit Imported clash_of_labels("torch_dlpack_ext._adapters.samples", "clash_of_labels");

// The values of categories.
inline constinit Imported held_value("torch_dlpack_ext._adapters.values", "held_value");
inline constinit Imported scaled_decimal("torch_dlpack_ext._adapters.values", "scaled_decimal");
inline constinit Imported time_count_class("torch_dlpack_ext._adapters.values", "TimeCount");
inline constinit Imported key_of_time("torch_dlpack_ext._adapters.values", "key_of_time");
inline constinit Imported positions_of_times("torch_dlpack_ext._adapters.values",
                                             "positions_of_times");

inline constinit Imported standard_typestr("torch_dlpack_ext._adapters.typestr",
                                           "standard_typestr");
inline constinit Imported to_ndarray("torch_dlpack_ext._adapters.ndarray_export", "to_ndarray");

// Dataset, the forms of its sources, and what it leaves to their libraries.
inline constinit Imported dataset_class("torch_dlpack_ext._dataset.dataset", "Dataset");
inline constinit Imported array_form("torch_dlpack_ext._dataset.forms", "Array");
inline constinit Imported parsed_form("torch_dlpack_ext._dataset.forms", "Parsed");
inline constinit Imported packed_form("torch_dlpack_ext._dataset.forms", "Level");
inline constinit Imported fields_form("torch_dlpack_ext._dataset.forms", "Fields");
inline constinit Imported wrapped_form("torch_dlpack_ext._dataset.forms", "Wrapped");
inline constinit Imported call_with_samples("torch_dlpack_ext._dataset.samples",
                                            "call_with_samples");
inline constinit Imported dataset_of_table("torch_dlpack_ext._dataset.opening", "dataset_of_table");
inline constinit Imported dataset_of_hub_column("torch_dlpack_ext._dataset.opening",
                                                "dataset_of_column");
inline constinit Imported with_keys_of_samples("torch_dlpack_ext._dataset.taking",
                                               "with_keys_of_samples");
inline constinit Imported take_rows("torch_dlpack_ext._dataset.taking", "take_rows");
inline constinit Imported indices_as_tensor("torch_dlpack_ext._dataset.taking",
                                            "indices_as_tensor");
inline constinit Imported dataset_of_taken("torch_dlpack_ext._dataset.opening", "dataset_of_taken");
inline constinit Imported samples_of_taken("torch_dlpack_ext._dataset.opening", "samples_of_taken");
inline constinit Imported with_gaps("torch_dlpack_ext._dataset.taking", "with_gaps");
inline constinit Imported rows_of_tuples("torch_dlpack_ext._dataset.taking", "rows_of_tuples");
inline constinit Imported as_sample("torch_dlpack_ext._dataset.taking", "as_sample");

// The package's own classes and state.
inline constinit Imported vocabulary_class("torch_dlpack_ext._vocabulary", "Vocabulary");
inline constinit Imported packed_class("torch_dlpack_ext._packed", "Packed");
inline constinit Imported types_with_property("torch_dlpack_ext._subclasses.device_types",
                                              "TYPES_WITH_PROPERTY");
inline constinit Imported stack_subclasses("torch_dlpack_ext._subclasses.batches",
                                           "stack_subclasses");
inline constinit Imported with_class_of("torch_dlpack_ext._subclasses.batches", "with_class_of");

// The native functions as Python sees them: to call them through the modes, or to recognise them.
inline constinit Imported as_tensor("torch_dlpack_ext._C", "as_tensor");
inline constinit Imported asarray("torch_dlpack_ext._C", "asarray");
inline constinit Imported stack("torch_dlpack_ext._C", "stack");
inline constinit Imported pad("torch_dlpack_ext._C", "pad");
inline constinit Imported pack("torch_dlpack_ext._C", "pack");

}  // namespace tde::upcall
