"""A lock that a forked process can use."""

import os
import threading
import weakref

_all: "weakref.WeakSet[Turns]" = weakref.WeakSet()


class Turns:
    """A fork copies only its own thread, so it cuts short the turn of any other.

    The child gets a new lock, and `was_cut_short` says that what it guards may be half changed.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.was_cut_short = False
        _all.add(self)


def _after_fork() -> None:
    for turns in _all:
        turns.was_cut_short |= turns.lock.locked()
        turns.lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
