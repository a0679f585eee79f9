import importlib.util
import os

# Parallel test processes share the cores, where OpenMP threads that spin while waiting would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_configure():
    import torch

    if importlib.util.find_spec("triton") and not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is first imported.
        speed_up_the_interpreter()


def speed_up_the_interpreter():
    """Spares it two chores that take most of its time and change no result."""
    from triton.runtime import interpreter

    # Each call of a device function patches triton.language anew, though the kernel's launch has done so.
    call = interpreter.InterpretedFunction.__call__

    def call_without_patching(self, *args, **kwargs):
        is_ours = self.fn.__module__.startswith("g2g_kernels.")
        return self.rewrite()(*args, **kwargs) if is_ours else call(self, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_without_patching
    # Each integer sum is done again in 64 bits, for an overflow check whose result only debug mode reads.
    object.__setattr__(interpreter.interpreter_builder.options, "sanitize_overflow", False)
