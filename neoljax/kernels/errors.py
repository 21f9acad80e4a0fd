"""The error that makes an executor fall back from kernels."""


class KernelError(RuntimeError):
    """A kernel cannot be generated or compiled. The message names the cause."""
