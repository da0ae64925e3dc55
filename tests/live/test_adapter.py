"""The example adapter, as an engine would use it."""

import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
ADAPTER = REPOSITORY / "examples" / "adapter.py"


def test_prepared_directories_get_their_outputs_and_markers(sandbox, s3, bucket):
    prepared = {
        "good/job.sh": "tr a-z A-Z <in.txt >out.txt; echo done",
        "good/in.txt": "quiet",
        "bad/job.sh": "echo sorry >&2; exit 7",
        "bad/.exitcode": "0",  # of an earlier attempt
    }
    for key, body in prepared.items():
        s3.put_object(Bucket=bucket, Key=key, Body=body.encode())

    good, bad = f"s3://{bucket}/good/", f"s3://{bucket}/bad/"
    done = subprocess.run([sys.executable, ADAPTER, sandbox.image, good, bad], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert sorted(map(str.strip, done.stdout.splitlines())) == [f"{bad} 7 Exited 7.", f"{good} 0"]
    expected = {
        "good/out.txt": b"QUIET",
        "good/.command.out": b"done\n",
        "good/.exitcode": b"0",
        "bad/.command.err": b"sorry\n",
        "bad/.exitcode": b"7",
    }
    assert {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in expected} == expected
