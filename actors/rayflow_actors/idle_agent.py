"""A script that stands in for Ray's dashboard agent: it does nothing for as long as the raylet lives."""

import os
import time

if __name__ == "__main__":
    raylet = os.getppid()
    while os.getppid() == raylet:
        time.sleep(0.5)
