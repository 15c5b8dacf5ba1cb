"""Work that the exception of a signal handler, such as Ctrl-C's, must not break into."""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def aside(work: Callable[[], T], name: str, stop: Callable[[], None] | None = None) -> T:
    """The result of `work()`, which never runs on the main thread, where Python handles signals.

    The main thread hands the work to a thread called `name` and waits. An exception ends that wait
    at once and leaves the work running, unless there is a `stop` to make the work end soon.
    """
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        return work()  # Once the interpreter has begun to exit, no thread can be started.
    results: list[T] = []
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        done.set()

    thread = threading.Thread(target=run, name=name)
    try:
        thread.start()
        while not done.wait(0.1):  # On Windows no signal ends a wait.
            pass
    finally:
        if stop:
            stop()
            if thread.ident is not None:
                done.wait()
    if errors:
        raise errors.pop()
    return results.pop()
