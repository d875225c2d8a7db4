"""`Resized`, the description of its work, and the ways of doing that work outside the native code."""
