"""What the native code asks of particular libraries, with a module for each."""
