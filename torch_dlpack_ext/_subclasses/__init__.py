"""Device types for Tensor subclasses: the registry, and the base classes that follow it."""
