// Reroutes the constructors that belong to torch's tensor classes: Tensor.new_tensor, and the data
// forms of Tensor(...), its subclasses, FloatTensor(...) and its kin.
//
// The classes and the method keep their identity, because only C function pointers are swapped:
// each class's tp_new, and the one in the method's definition, which bound methods share. CPython
// specialises no call to either kind, so a call site that is already hot follows too.
#pragma once

namespace tde {

/// Why these constructors cannot be rerouted, or null if they can.
const char* tensor_classes_obstacle();

/// Points the constructors at us, or back at torch. There must be no tensor_classes_obstacle().
void reroute_tensor_classes(bool rerouted);

}  // namespace tde
