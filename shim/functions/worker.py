"""Makes one call in the job: `python call.zip VERSION RESULT INLINE FILE...`. Any Python 3 can check VERSION."""

import base64
import sys
import traceback

WRONG_PYTHON = 3


def main(version: str, result: str, inline: str, *files: str) -> int:
    if version.split(".") != [str(number) for number in sys.version_info[:2]]:
        sys.stderr.write(sys.version.split()[0] + "\n")
        return WRONG_PYTHON
    import cloudpickle

    try:
        keywords, parts = cloudpickle.loads(base64.b64decode(inline))
        for index, path in enumerate(files):
            with open(path, "rb") as file:  # noqa: PTH123 - pathlib is slow to load
                parts[parts.index(index)] = file.read()
        function, *values = map(cloudpickle.loads, parts)
        positional = len(values) - len(keywords)
        outcome = cloudpickle.dumps(function(*values[:positional], **dict(zip(keywords, values[positional:]))))  # noqa: B905
        status = 0
    except BaseException as error:
        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        sys.stderr.write(text)
        try:
            outcome = cloudpickle.dumps((text, cloudpickle.dumps(error)))
        except Exception:
            outcome = cloudpickle.dumps((text, b""))
        status = 1
    with open(result, "wb") as file:  # noqa: PTH123
        file.write(outcome)
    return status


if __name__ == "__main__":
    # The function may change its directory.
    import os

    sys.path[0], sys.argv[2] = os.path.abspath(sys.path[0]), os.path.abspath(sys.argv[2])  # noqa: PTH100
    sys.exit(main(*sys.argv[1:]))
