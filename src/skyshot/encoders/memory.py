"""Tells a full GPU from other faults, without importing torch."""


def is_out_of_memory(error: RuntimeError) -> bool:
    """CUDA has a class for it. MPS has only words, and others for one buffer that is too large."""
    words = ("MPS backend out of memory", "Invalid buffer size")
    return type(error).__name__ == "OutOfMemoryError" or str(error).startswith(words)
