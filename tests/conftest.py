import os

# Parallel test processes share the cores, where OpenMP threads that spin while waiting would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
