#include "assemble/copy_into.h"

#include <c10/core/GradMode.h>

#include "assemble/dense.h"
#include "assemble/tensor_values.h"
#include "assemble/walk.h"
#include "core/overlap.h"
#include "core/read_only.h"
#include "core/to_tensor.h"
#include "core/transfer.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"
#include "sources/protocols.h"
#include "sources/tensor.h"

namespace tde {
namespace {

constexpr auto locate_in_source = [](IntArrayRef index) { return "src" + index_text(index); };

void require_same_shape(IntArrayRef destination, IntArrayRef source) {
  if (destination != source) {
    fail(PyExc_ValueError, "expected src to have the shape of dst, ", tuple_text(destination),
         ", but found ", tuple_text(source));
  }
}

void require_writable(const Block& destination, bool read_only) {
  if (read_only) {
    fail(PyExc_ValueError, "dst is read-only");
  }
  if (overlaps_itself(destination)) {
    fail(PyExc_ValueError, "dst overlaps itself: several of its elements share memory (shape ",
         tuple_text(destination.shape), ", byte strides ", tuple_text(destination.strides), ")");
  }
}

ArrayView read_destination(py::handle object) {
  const Traits traits = classify_outermost(object);
  std::optional<ArrayView> view;
  if (traits.kind == Kind::NdArray || traits.kind == Kind::Other || traits.kind == Kind::Bytes) {
    // A destination is its memory, whatever its items are.
    Attempt attempt;
    view = read_array(object, traits, attempt).view;
    if (!view && attempt.any()) {
      attempt.raise();
    }
  }
  if (!view) {
    fail(PyExc_TypeError, "expected dst to be a writable array of numbers, but found ",
         type_name(object));
  }
  require_writable(*view, view->read_only);
  if (view->provenance != Provenance::Own || view->element.encoding == Encoding::PaddedPairs) {
    fail(PyExc_ValueError, "dst is read-only in effect: a ", type_name(object),
         " gives a copy of its data, which a write would not reach");
  }
  return std::move(*view);
}

/// A source that has passed every check, and can be written to a host destination.
class CheckedSource {
 public:
  CheckedSource(py::handle source, std::optional<Interpretation> read, const Block& destination)
      : source_(source), survey_(Rules::Exact, destination.element.type, locate_in_source) {
    const ScalarType type = destination.element.type;
    const auto inspect = [&](const ArrayView& view) {
      const copy::Conversion throws_if_impossible({view.element.type}, type);
      overlaps_ = overlaps_ || may_overlap(view, destination);
    };
    if (read && read->view) {
      view_ = std::move(read->view);
      require_same_shape(destination.shape, view_->shape);
      inspect(*view_);
      require_fit(*view_, type, Rules::Exact, locate_in_source);
      return;
    }
    if (read) {
      survey_.readings.remember(source, std::move(*read));
    }
    RowWriter checker(type, Rules::Exact);
    survey_.on_array = inspect;
    write_row(survey_, source, destination.shape, checker);
    survey_.on_array = nullptr;
    overlaps_ = overlaps_ || survey_.met_lazy_values;
  }

  void write(const Block& destination) {
    if (!overlaps_) {
      write_directly(destination);
    } else {
      const at::Tensor temporary =
          Placement().allocate(destination.shape, destination.element.type);
      const Block between = block_of(temporary, /*for_writing=*/true);
      write_directly(between);
      copy::copy(between.shape, target_of(destination), between.input(), without_gil);
    }
    // The destination may store its values byte-swapped, conjugated or negated. Each of those is
    // its own inverse, so reading the plain values as if they were stored so puts them in that
    // form.
    const Element stored = destination.element;
    if (stored.encoding == Encoding::Swapped || stored.conjugate || stored.negate) {
      copy::copy(destination.shape, target_of(destination), destination.input(), without_gil);
    }
  }

 private:
  void write_directly(const Block& block) {
    if (view_) {
      transfer(*view_, target_of(block));
    } else {
      RowWriter writer(block.element.type, Rules::Exact);
      writer.aim(block);
      write_row(survey_, source_, block.shape, writer);
      writer.flush();
    }
  }

  py::handle source_;
  Survey survey_;
  std::optional<ArrayView> view_;
  bool overlaps_ = false;
};

/// A source after its protocols have been tried. For a list or a number, nothing is set.
struct Origin {
  py::object tensor;  ///< The source itself, or a tensor over its device memory.
  std::optional<Interpretation> reading;  ///< For any other source that has protocols.
  bool is_foreign = false;                ///< Whether `tensor` is over another library's memory.
};

Origin read_source(py::handle source) {
  const Traits traits = classify(source);
  if (traits.kind == Kind::Tensor) {
    return {hold(source), std::nullopt};
  }
  if (traits.kind != Kind::NdArray && traits.kind != Kind::Other && traits.kind != Kind::Bytes) {
    return {};
  }
  Interpretation reading = interpret(source, traits, {Rules::Exact});
  if (reading.view && !reading.view->on_host()) {
    return {wrap_tensor(device_tensor(std::move(*reading.view))), std::nullopt, true};
  }
  return {{}, std::move(reading)};
}

CheckedSource check_on_host(py::handle source, Origin origin, const Block& destination) {
  if (origin.tensor) {
    const at::Tensor& tensor = unpack_tensor(origin.tensor);
    require_same_shape(destination.shape, shape_of(tensor));
    const bool is_plain = is_exact_tensor(origin.tensor) && is_plain_memory(tensor);
    origin.reading = Interpretation{{view_tensor(is_plain ? tensor : snapshot(origin.tensor))}};
  }
  return {source, std::move(origin.reading), destination};
}

bool storages_meet(const at::Tensor& a, const at::Tensor& b) {
  if (!a.has_storage() || !b.has_storage() || a.device() != b.device()) {
    return false;
  }
  const auto start = [](const at::Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(
        tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
  };
  return a.is_alias_of(b) ||
         (start(a) != 0 && start(b) != 0 && start(a) < start(b) + b.storage().nbytes() &&
          start(b) < start(a) + a.storage().nbytes());
}

/// The source as a checked tensor that Tensor.copy_ can take.
py::object as_checked_tensor(py::handle source, Origin origin, const at::Tensor& destination) {
  const Dims shape = shape_of(destination);
  const ScalarType type = destination.scalar_type();
  if (!origin.tensor && !(origin.reading && origin.reading->view) && !is_plain_eager()) {
    // A list may hold traced tensors, which only a dense result can take in.
    Survey survey(Rules::Exact, type, locate_in_source);
    if (origin.reading) {
      survey.readings.remember(source, std::move(*origin.reading));
    }
    return wrap_tensor(assemble_dense(survey, source, shape, Placement(destination.device())));
  }
  if (origin.tensor) {
    const at::Tensor& tensor = unpack_tensor(origin.tensor);
    require_same_shape(shape, shape_of(tensor));
    require_tensor_fits(origin.tensor, type, locate_in_source);
    if (tensor.layout() != c10::kStrided) {
      return origin.tensor.attr("to_dense")();
    }
    // ATen detects only some overlaps, and refuses those.
    return storages_meet(tensor, destination) ? origin.tensor.attr("clone")() : origin.tensor;
  }
  at::Tensor staged = Placement().allocate(shape, type);
  const Block block = block_of(staged, /*for_writing=*/true);
  CheckedSource(source, std::move(origin.reading), block).write(block);
  return wrap_tensor(Placement().deliver(std::move(staged)));
}

bool records_history(const at::Tensor& tensor) {
  return (c10::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined();
}

/// `reversed` lists the dimensions along which a device `destination` is to be written backwards.
void copy_into_tensor(py::handle destination, py::handle source, IntArrayRef reversed = {}) {
  Origin origin = read_source(source);
  const at::Tensor tensor = unpack_tensor(destination);
  if (is_exact_tensor(destination) && is_plain_memory(tensor) && is_plain_eager() &&
      !records_history(tensor) &&
      !(origin.tensor && (records_history(unpack_tensor(origin.tensor)) ||
                          !unpack_tensor(origin.tensor).is_cpu()))) {
    // A tensor that copies on its first write gets its own memory here, and so has no overlap.
    const ArrayView view = view_tensor(tensor, /*for_writing=*/true);
    require_writable(view, view.read_only);
    CheckedSource checked_source = check_on_host(source, std::move(origin), view);
    if (tensor.const_data_ptr() != view.data && !view.empty()) {
      fail(PyExc_RuntimeError, "dst changed while src was being read");
    }
    tensor.unsafeGetTensorImpl()->bump_version();
    checked_source.write(view);
    return;
  }
  if (tensor.layout() == c10::kStrided) {
    require_writable(layout_of(tensor), is_unprotected(tensor));
  }
  const bool is_foreign = origin.is_foreign;
  const py::object values = as_checked_tensor(source, std::move(origin), tensor);
  destination.attr("copy_")(reversed.empty() ? values
                                             : wrap_tensor(unpack_tensor(values).flip(reversed)));
  if (is_foreign && is_plain_eager()) {
    finish_queued_work(unpack_tensor(values).device());
  }
}

}  // namespace

void copy_into(py::handle destination, py::handle source) {
  if (is_tensor(destination)) {
    return copy_into_tensor(destination, source);
  }
  // No mode can follow a write to foreign memory.
  const HiddenFromModes hidden;
  ArrayView view = read_destination(destination);
  if (view.on_host()) {
    return check_on_host(source, read_source(source), view).write(view);
  }
  const Dims reversed = make_strides_positive(view);
  if (const char* obstacle = layout_obstacle(view)) {
    fail(PyExc_ValueError, "cannot write to this device array: ", obstacle);
  }
  const at::Tensor tensor = share(std::move(view));
  const c10::NoGradGuard no_grad;
  copy_into_tensor(wrap_tensor(tensor), source, reversed);
  finish_queued_work(tensor.device());  // Its owner reads it on a stream of its own.
}

}  // namespace tde
