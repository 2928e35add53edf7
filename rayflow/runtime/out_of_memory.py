"""Which errors mean that memory ran out, on the machine or on a GPU."""

import errno
import re

# Frameworks raise a RuntimeError or a class of their own, and none of them is imported here.
_MESSAGE = re.compile(
    r"(CUDA|HIP|MPS backend|XPU)( error:)? out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|DefaultCPUAllocator: "
    r"|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Also if that is what the error was raised from."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        if isinstance(cause, MemoryError) or any(kind.__name__ == "OutOfMemoryError" for kind in type(cause).__mro__):
            return True
        if isinstance(cause, OSError) and cause.errno == errno.ENOMEM:
            return True
        texts = [*cause.args, vars(cause).get("_message")]  # TensorFlow's have no arguments.
        if any(isinstance(text, str) and _MESSAGE.search(text) for text in texts):
            return True
        cause = cause.__cause__
    return False
