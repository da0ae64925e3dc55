import time


def eventually(condition, seconds=120):
    """The first truthy value of `condition()`. A dear condition is asked less often, to leave the cores to the pool."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, f"still false after {seconds} s"
        time.sleep(min(1, 0.1 + 5 * (time.monotonic() - asked)))
