import os

# Parallel test processes share the cores, where OpenMP threads that spin while waiting would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_configure():
    import torch

    if not torch.cuda.is_available():  # Triton reads this once, when it is first imported.
        os.environ["TRITON_INTERPRET"] = "1"
