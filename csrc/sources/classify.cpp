#include "sources/classify.h"

#include <c10/core/DefaultDtype.h>

#include <array>

#include "runtime/torch_python.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

constexpr size_t kOffers = 6;

/// Entries hold no reference. A version tag is never reused, so an entry for a class that was
/// changed or collected just stops matching.
struct CacheEntry {
  PyTypeObject* type = nullptr;
  unsigned version = 0;
  Traits traits;
};
std::array<CacheEntry, 256> cache;

const Traits* cached_traits(py::handle object) {
  PyTypeObject* type = Py_TYPE(object.ptr());
  const unsigned version = compat::type_version(type);
  const CacheEntry& entry = cache[version % cache.size()];
  return entry.type == type && entry.version == version ? &entry.traits : nullptr;
}

/// Whether `type` derives from `module.name`. A module that is not loaded has no instances.
bool derives_from(PyTypeObject* type, const char* module, const char* name) {
  const py::object loaded = hold(PyDict_GetItemString(PyImport_GetModuleDict(), module));
  if (!loaded) {
    return false;
  }
  const py::object base = py::getattr(loaded, name, py::none());
  return PyType_Check(base.ptr()) &&
         PyType_IsSubtype(type, reinterpret_cast<PyTypeObject*>(base.ptr())) != 0;
}

Kind kind_of(PyTypeObject* type) {
  const auto is_a = [type](PyTypeObject* base) { return PyType_IsSubtype(type, base) != 0; };
  const auto from_torch = [type](auto... names) {
    return (derives_from(type, "torch", names) || ...);
  };
  // In order: NumPy's float64 and str_ derive from Python's types.
  const std::array<std::pair<bool, Kind>, 13> tests{{
      {type == &PyList_Type || type == &PyTuple_Type, Kind::ListOrTuple},
      {type == &PyRange_Type, Kind::Range},
      {is_a(&PyUnicode_Type), Kind::String},
      {is_a(&PyBytes_Type), Kind::Bytes},
      {is_a(tensor_class()), Kind::Tensor},
      {derives_from(type, "numpy", "ndarray"), Kind::NdArray},
      {derives_from(type, "numpy", "generic"), Kind::NumPyScalar},
      {type == &PyBool_Type, Kind::Bool},
      {is_a(&PyLong_Type), Kind::Int},
      {is_a(&PyFloat_Type), Kind::Float},
      {is_a(&PyComplex_Type), Kind::Complex},
      {from_torch("SymInt", "SymFloat", "SymBool"), Kind::Symbolic},
      {from_torch("UntypedStorage", "TypedStorage"), Kind::Storage},
  }};
  const auto* match = std::ranges::find(tests, true, &std::pair<bool, Kind>::first);
  return match == tests.end() ? Kind::Other : match->second;
}

const DLPackExchangeAPI* exchange_api_of(PyTypeObject* type) {
  static PyObject* const attribute = intern("__dlpack_c_exchange_api__");
  constexpr const char* kName = "dlpack_exchange_api";
  PyObject* capsule = _PyType_Lookup(type, attribute);
  if (PyCapsule_IsValid(capsule, kName) == 0) {
    return nullptr;
  }
  // A newer producer lists its older tables behind the first. The bound ends a circular list.
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule, kName));
  for (int step = 0; header != nullptr && step < 16; ++step, header = header->prev_api) {
    if (header->version.major == DLPACK_MAJOR_VERSION) {
      const auto* api = reinterpret_cast<DLPackExchangeAPI*>(header);
      return api->managed_tensor_from_py_object_no_sync != nullptr ? api : nullptr;
    }
  }
  return nullptr;
}

/// Whether `type` inherits from `base` every method that decides what its items and its number are.
bool has_items_of(PyTypeObject* type, PyTypeObject* base) {
  static const std::array names{intern("__len__"), intern("__getitem__"), intern("__iter__"),
                                intern("__float__")};
  return std::ranges::all_of(names, [&](PyObject* name) {
    return _PyType_Lookup(type, name) == _PyType_Lookup(base, name);
  });
}

[[gnu::noinline]] Traits examine(py::handle object) {
  static PyObject* const columns = intern("columns");
  PyTypeObject* type = Py_TYPE(object.ptr());
  // Some C modules leave that to the first attribute lookup, and until then a type has no bases.
  if (PyType_Ready(type) != 0) {
    throw py::error_already_set();
  }
  const py::object held = py::type::of(object);
  Traits traits;
  traits.kind = kind_of(type);
  const auto [library, library_class] = library_of_class(type);
  traits.library = library;
  traits.is_library_class = library_class.is(held);
  if (traits.kind == Kind::NumPyScalar) {
    traits.scalar_type = numpy_scalar_type(object).value_or(ScalarType::Undefined);
  }
  // No Python code runs from here on, so the version tag describes what is read.
  for (size_t offer = 0; offer < kOffers; ++offer) {
    const PyObject* found = _PyType_Lookup(type, attribute_of(static_cast<Offer>(offer)));
    traits.offers |= static_cast<unsigned>(found != nullptr && found != Py_None) << offer;
  }
  if (library->exports_by_table) {
    traits.offers |= offer_bit(Offer::ArrowStream);
  }
  traits.is_sequence = PySequence_Check(object.ptr()) != 0;
  traits.agrees =
      library_class && has_items_of(type, reinterpret_cast<PyTypeObject*>(library_class.ptr()));
  const bool is_columnar =
      traits.type_offers(Offer::ArrowArray) || traits.type_offers(Offer::ArrowStream);
  traits.is_table = traits.kind == Kind::Other && (is_columnar || library_class) &&
                    _PyType_Lookup(type, columns) != nullptr;
  if (!library_class) {
    const bool answers_itself = type->tp_getattro != PyObject_GenericGetAttr;
    traits.forwards = traits.kind == Kind::Other && answers_itself && traits.is_sequence &&
                      type->tp_as_sequence->sq_length != nullptr;
    traits.dynamic = !traits.forwards && (answers_itself || compat::has_instance_dict(type));
  }
  traits.exchange_api = exchange_api_of(type);
  if (const unsigned version = compat::type_version(type); version != 0) {
    cache.at(version % cache.size()) = {type, version, traits};
  }
  return traits;
}

}  // namespace

PyObject* attribute_of(Offer offer) {
  static const std::array<PyObject*, kOffers> names{
      intern("__dlpack__"),          intern("__cuda_array_interface__"),
      intern("__array_interface__"), intern("__arrow_c_array__"),
      intern("__arrow_c_stream__"),  intern("__array__")};
  return names.at(static_cast<size_t>(offer));
}

bool is_classified(py::handle object) {
  return cached_traits(object) != nullptr;
}

Traits classify(py::handle object) {
  const Traits* known = cached_traits(object);
  return known != nullptr ? *known : examine(object);
}

Traits classify_outermost(py::handle object) {
  Traits traits = classify(object);
  if (traits.forwards) {
    for (const Offer offer : {Offer::DLPack, Offer::CudaArrayInterface}) {
      if (PyObject* found = PyObject_GetAttr(object.ptr(), attribute_of(offer))) {
        traits.offers |= static_cast<unsigned>(!steal_or_throw(found).is_none())
                         << static_cast<unsigned>(offer);
      } else {
        Refusal().declined();
      }
    }
  }
  return traits;
}

ScalarType inferred_type(Kind kind) {
  switch (kind) {
    case Kind::Bool:
      return ScalarType::Bool;
    case Kind::Int:
      return ScalarType::Long;
    case Kind::Complex:
      return c10::toComplexType(c10::get_default_dtype_as_scalartype());
    default:
      return c10::get_default_dtype_as_scalartype();
  }
}

}  // namespace tde
