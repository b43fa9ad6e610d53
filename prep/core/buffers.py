"""Memory for a row's media."""


def pooled(size: int) -> memoryview:
    """Writable bytes of any content, from Arrow's memory pool.

    malloc hands the pages of a freed batch back to the kernel, and faulting them in again for the next takes
    several times as long as reading the rows. The pool keeps them.
    """
    import pyarrow as pa  # late, since commands that only list or verify versions do without it

    return memoryview(pa.allocate_buffer(size)).cast("B") if size else memoryview(bytearray())
