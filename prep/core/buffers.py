"""Memory for a row's media."""


def pooled(size: int) -> memoryview:
    """Allocate writable, uninitialised bytes from Arrow's memory pool. They live as long as any view of them.

    malloc hands the pages of a freed batch back to the kernel, and faulting them in again for the next takes
    several times as long as reading the rows. The pool keeps them.
    """
    import pyarrow as pa  # late, since commands that only list or verify versions do without it

    return memoryview(pa.allocate_buffer(size)).cast("B") if size else memoryview(bytearray())
