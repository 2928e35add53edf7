"""What follows a try that did not succeed."""

import math
import zlib
from datetime import timedelta

from rayflow.spec import RetrySpec

LOSS_BUDGET = 5  # Tries that infrastructure may cost a task instance before they count against its retries.
LONGEST_BACKOFF = timedelta(days=1)


def retry_delay(retry: RetrySpec, *, try_number: int, seed: str) -> timedelta:
    """The wait after a failure of try `try_number`, the first being 1.

    Back-off spreads each delay over up to twice its length, so that instances which failed together do not return
    together. `seed` names the instance: the same one always gets the same answer.
    """
    if not retry.backoff:
        return retry.delay
    ceiling = min(retry.max_delay or LONGEST_BACKOFF, LONGEST_BACKOFF)
    try:
        seconds = max(1, math.ceil(retry.delay.total_seconds() * float(retry.backoff) ** (try_number - 1)))
    except OverflowError:
        return ceiling
    seconds += zlib.crc32(f"{seed}#{try_number}".encode()) % seconds
    return timedelta(seconds=min(seconds, ceiling.total_seconds()))


def loss_is_free(retry: RetrySpec, *, earlier_losses: int) -> bool:
    """Whether a try that was lost with its node is run again without using up a retry.

    A task without retries may not be safe to run twice, so it never is.
    """
    return retry.retries > 0 and earlier_losses < LOSS_BUDGET
