"""The bootstrap's awk programs, as `sift` runs them under the machine's awk and under BusyBox's."""

import hashlib
import json
import os
import subprocess

import pytest

pytestmark = pytest.mark.parametrize("shell", ["dash", "busybox"], indirect=True)
MD5 = "0cc175b9c0f1b6a831c399e269772661"


@pytest.fixture
def sift(shell, library_file):
    """Each list is given as lines whose fields are split by |. Returns the same, or None if the program fails."""

    def run(program, *lists):
        texts = ["\n".join(lines).replace("|", "\t") for lines in lists]
        command = [shell, "-c", f'. {library_file}; sift "$@"', "sh", program, *texts]
        done = subprocess.run(command, env={"PATH": os.defpath, "LC_ALL": "C"}, capture_output=True, text=True)
        assert not done.stderr
        return None if done.returncode else done.stdout.replace("\t", "|").splitlines()

    return run


def test_a_list_that_is_cut_short_is_a_failure(shell, library_file):
    script = f""". {library_file}; printf() {{ echo only; }}; sift 1 "only$NEWLINE" whole"""
    assert subprocess.run([shell, "-c", script], capture_output=True).returncode == 1


def test_commands_quote_every_operand(sift):
    assert sift("commands.awk", ["cp --raw"], ["it's|$x *"]) == ["""cp --raw 'it'"'"'s' '$x *'"""]


def test_an_absent_object_is_the_complaint_only_if_nothing_else_is(sift):
    absent, denied = 'ERROR "ls a": no object found', 'ERROR "cp b": status code: 403, request id: 17'
    assert sift("complaint.awk", ["cp c d", absent, denied]) == ['"cp b": status code: 403']
    assert sift("complaint.awk", ["ERROR session: fetching region failed", absent]) == ['"ls a": no object found']


def test_json_becomes_fields(sift):
    listed = r'{"key":"s3://b/a \"q\" \u0026é\n","etag":"e-2","last_modified":"2026-01-02T03:04:05.6Z","size":7}'
    failed = json.dumps({"command": "ls x", "error": "no object found"}, separators=(",", ":"))
    assert sift("objects.awk", [listed, '{"key":"s3://b/d/"}', failed]) == [
        's3://b/a "q" &é\\|7|e-2|2026-01-02T03:04:05|',
        "s3://b/d/|0|-|-|",
        'ERROR "ls x": no object found',
    ]


@pytest.mark.parametrize(("here", "said"), [("235908", ["behind 120"]), ("000107", []), ("000300", [])])
def test_a_trace_shows_a_slow_clock_even_at_midnight(sift, here, said):
    request = rf'{{"message":"GET\r\nX-Amz-Date: 20261231T{here}Z\r\n"}}'
    response = r'{"message":"200 OK\r\nDate: Fri, 01 Jan 2027 00:01:08 GMT\r\n"}'
    assert sift("objects.awk", [request, response]) == said


def test_a_file_is_unproven_unless_its_digest_is_its_etag(sift):
    listed = ["f|1|1e3|0|s3://b/a|a", f"f|1|{MD5}|0|s3://b/b|b", "d|0|-|-|s3://b/d/|d/."]
    assert sift("unproven.awk", ["1000  ./a", f"{MD5}  ./b"], listed) == [f"{listed[0]}|1000"]
    assert sift("unproven.awk", [f"{MD5}  ./b"], listed) is None


@pytest.mark.parametrize(
    ("now", "part", "digests", "verdict"),
    [
        ("new|-|", "0", "x", "changed"),
        ("e|-|AES256", "0", "x|x", "damaged"),
        ("e|-|aws:kms", "0", "x", "f"),
        ("e|-|aws:kms", "0", "x|y", "damaged"),
        ("e|-|aws:kms", "0", "y|x|x", None),
        ("e|-|", "8?", "x|x", None),
    ],
)
def test_a_doubt_is_settled_by_the_store_or_by_agreement(sift, now, part, digests, verdict):
    said = sift("doubts.awk", [f"s3://b/a|1|{now}"], [f"f|1|e|{part}|s3://b/a|a|{digests}"])
    assert [line.replace("|", " ").split()[0] for line in said[:1]] == ([verdict] if verdict else [])


def test_only_what_a_wildcard_brought_unasked_is_a_stray(sift):
    reply = ["cp s3://b/p/a /w/in/a", "cp s3://b/p/x y /w/in/x y", "ERROR cp s3://b/p/z"]
    assert sift("strays.awk", ["/w"], ["s3://b/p/|in/."], ["s3://b/p/a|/w/in/a"], reply) == ["/w/in/x y"]


def test_parts_are_put_in_order_and_none_may_be_missing(sift):
    first, second = (hashlib.md5(part).digest() for part in (b"1", b"2"))
    lines = [f"1|{second.hex()}  -", f"0|{first.hex()}  -"]
    assert sift("octets.awk", ["2"], lines) == ["".join(f"\\{byte:03o}" for byte in first + second)]
    assert sift("octets.awk", ["3"], lines) is None


NEW = ">|new|.|.|./|s3://b/w/|-|/w|-"
SENT = ">|literal|.|./a|./a/|s3://b/sent/|s3://b/sent|/w|-"


def entry(name, inode=1):
    return f"-rw-r--r--|644|1|9 {inode} noon|./{name}"


def test_what_is_unchanged_is_no_output(sift):
    found = sift(
        "outputs.awk", ["s3://b/w/|s3://b/x/||"], [], [NEW, entry("a"), entry("b")], [NEW, entry("a"), entry("b", 2)]
    )
    assert found == ["f|644|1|s3://b/w/b|b|/w/b|home"]


@pytest.mark.parametrize(
    ("failed", "problems", "kept", "url"),
    [
        ("", [], ["s3://b/w/"], "s3://b/sent"),
        ("failed", [], ["s3://b/w/other"], "s3://b/w/a"),
        ("", ["A problem."], [], "s3://b/w/a"),
        ("failed", [], ["s3://b/w/a"], "s3://b/x/a"),
        ("failed", [], ["s3://b/w/"], "s3://b/x/a"),
    ],
)
def test_a_failures_files_reach_no_destination_and_replace_no_result(sift, failed, problems, kept, url):
    *said, found = sift("outputs.awk", [f"s3://b/w/|s3://b/x/|{failed}|"], kept, [], [SENT, entry("a"), *problems])
    assert (said, found.split("|")[3]) == ([f"!{problem}" for problem in problems], url)


def test_a_final_manifest_has_a_digest_for_each_stored_file(sift):
    found = ["f|644|1|s3://b/a|a|/w/a|home", "f|644|1|s3://b/b|b|/w/b|home"]
    assert sift("manifest.awk", ["final"], [f"{MD5}  /w/a"], ["/w/b|s3://b/b"], found) == [f"f|644|1|{MD5}|s3://b/a|a"]
    assert sift("manifest.awk", ["final"], [f"{MD5}  /w/a"], [], found) is None


def test_executables_and_empty_directories_are_listed_beside_them(sift):
    manifest = [
        "d|755|0|-|s3://b/to/|d",
        "f|644|1|-|s3://b/to/f|d/f",
        "f|755|1|-|s3://b/w/t|t",
        "d|755|0|-|s3://b/to/e/|d/e",
    ]
    assert sift("modes.awk", manifest) == manifest[2:]
    assert sift("mode_homes.awk", ["/m|s3://b/w/|id"], ["literal|.|./d|./d/|s3://b/to/|-"], manifest[2:]) == [
        "/m|s3://b/w/.shim/modes/id",
        "/m|s3://b/to/.shim/modes/id",
    ]


def test_the_size_of_parts_is_guessed_from_their_count(sift):
    objects = [f"s3://b/p/{name}|{20 * 2**20}|{etag}" for name, etag in (("a", "e"), ("b", "e-3"), ("c", "e-19"))]
    assert [line.split("|")[3] for line in sift("fetch_list.awk", ["s3://b/p/"], objects)] == ["0?", "8?", "-"]
