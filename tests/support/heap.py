"""Keeps the garbage collector from visiting what imports have made, again and again."""

import gc
from contextlib import contextmanager


def freeze_the_living():
    gc.collect()
    gc.freeze()


@contextmanager
def importing():
    gc.disable()
    try:
        yield
    finally:
        freeze_the_living()
        gc.enable()
