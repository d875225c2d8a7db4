"""The launcher's --check: each process observes its own calls, and a supervisor reports on them all."""
