"""Submit keys, and what the policy's expressions decide, evaluated by HTCondor's own ClassAd library."""

import re
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import MagicMock

import hypothesis
import pytest
from hypothesis import strategies as st

from shim import InvalidInputError, Task, logs
from shim.backends.condor import ads, machines
from shim.backends.condor.description import describe
from shim.backends.condor.holds import meaning_of
from shim.backends.condor.policy import SITE, policy_keys
from shim.formats import RunKeys
from shim.job import StateDirectory
from shim.job.directory import SOURCES
from shim.job.exits import Exit
from shim.job.requirements import requirements_of
from shim.launcher.batches import descriptions, job_set
from shim.settings import load_settings
from shim.software.images import Images
from shim.task import Image

classad2 = pytest.importorskip("classad2")
DEFAULTS = {"name": "t", "image": "unused:1", "command": "true"}
LARGE = {"HasDocker": True, "TotalSlotCpus": 1, "TotalSlotMemory": 8000, "TotalSlotDisk": 2**30}
BY_THE_SYSTEM = {"LastHoldReasonCode": 26, "LastHoldReason": "over its memory limit", "NumJobStarts": 1}
SKIPPED_PLUGIN = "FILETRANSFER: Failed to execute /libexec/stash_plugin -classad: No such file or directory skipping"


def keys(settings=None, pack=1, **fields):
    [text] = descriptions("r", [Task(**DEFAULTS | fields)], pack, load_settings(**settings or {}))
    found = dict(re.findall(r"^(\S+) = (.*)$", text, re.M))
    del found["MY.ShimToken"]
    return found


def evaluate(key, job, settings=None, **fields):
    found = keys(settings, **fields)
    ad = classad2.ClassAd({"NumShadowStarts": 1, "RemoteWallClockTime": 1, "EnteredCurrentStatus": 0, **job})
    for name, value in found.items():
        if name.startswith("MY."):
            ad[name.removeprefix("MY.")] = classad2.ExprTree(value)
    ad["asked"] = classad2.ExprTree(found[key])
    return ad.eval("asked")


def held(code, subcode=0, reason="", kind="Other", times=1):
    counts = {"NumHolds": times, "NumHoldsByReason": classad2.ClassAd({kind: times})}
    return {"JobStatus": 5, "HoldReasonCode": code, "HoldReasonSubCode": subcode, "HoldReason": reason, **counts}


@hypothesis.settings(
    derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=["function_scoped_fixture"]
)
@hypothesis.given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_no_text_of_the_users_reaches_the_submit_language(text):
    hostile = f"$(Process) '\"\nqueue 5{text}"
    assert keys(command=["echo", hostile], env={"K": hostile}, name="$(Process)") == keys()


def test_plain_variables_become_a_key_unless_they_would_steer_the_bootstrap():
    assert (
        keys(env={"A": "x=1,2", "PATH": "/opt", "LD_PRELOAD": "/x.so", "MY_TOKEN": "s"})["environment"] == '"A=x=1,2"'
    )


@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        (held(34, 102, kind="JobOutOfResources"), "release"),
        (held(34, 0, kind="JobOutOfResources", times=2), "release"),
        (held(34, 102, kind="JobOutOfResources", times=3), "remove"),
        (held(21, 104, kind="StartdHeldJob"), "release"),
        (held(35, reason="manifest for x not found"), "remove"),
        (held(35, reason="pull access denied for x, repository does not exist"), "remove"),
        (held(35, reason='failed to resolve reference "r/x:1": r/x:1: not found'), "remove"),
        (held(35, reason="open /var/lib/docker/overlay2/1f/committed: no such file or directory"), "release"),
        (held(35, reason="permission denied while trying to connect to the Docker daemon socket"), "release"),
        (held(35, reason="mount /var/lib/docker/overlay2/1f/merged: permission denied: unknown"), "release"),
        (held(35, reason="invalid mount config: network lab not found"), "release"),
        (held(35, reason="i/o timeout"), "release"),
        (held(35, reason="i/o timeout", times=4), "remove"),
        (held(13, 2, "reading from file /state/shim-keys: (errno 2) No such file or directory"), "remove"),
        (held(13, 13, "writing to file /execute/dir_1/shim-keys: (errno 13) Permission denied"), "release"),
        (held(13, 0, "The requested URL returned error: 408"), "release"),
        (held(13, 0, f"Failed to transfer files: {SKIPPED_PLUGIN}"), "release"),
        (held(13, 0, "FILETRANSFER: plugin for type http not found!"), "release"),
        (held(13, 0, f"The requested URL returned error: 404|{SKIPPED_PLUGIN}"), "remove"),
        (held(3, Exit.STORE_AFTER.value), "release"),
        (held(3, Exit.STORE_AFTER.value) | {"EnteredCurrentStatus": 2**40}, "leave"),  # still backing off
        (held(47), "remove"),
        (held(26, reason="site policy"), "remove"),
        (held(21, 0, "Job failed to complete in 72 hrs", kind="StartdHeldJob"), "remove"),
        (held(21, 103, kind="StartdHeldJob"), "remove"),
        (held(26, reason="Job has gone over its Memory limit", kind="SystemPolicy", times=3), "release"),
        (held(19, kind="HookPrepareJobFailure", times=3) | {"NumShadowStarts": 3}, "release"),
        (held(6, kind="FailedToCreateProcess", times=4) | {"NumShadowStarts": 4}, "remove"),
        (held(1, kind="UserRequest"), "leave"),
        (held(1, 102, kind="UserRequest"), "leave"),
        (held(16, kind="SpoolingInput") | {"EnteredCurrentStatus": 2**40}, "leave"),
        (held(16, kind="SpoolingInput"), "remove"),
        ({"JobStatus": 1, "NumShadowStarts": 20, "RemoteWallClockTime": 20 * 3600}, "leave"),  # often evicted
        ({"JobStatus": 1, "NumShadowStarts": 10, "RemoteWallClockTime": 50}, "remove"),
    ],
)
def test_every_hold_has_one_outcome(job, outcome):
    decided = [action for action in ("release", "remove") if evaluate(f"periodic_{action}", job) is True]
    assert decided == ([] if outcome == "leave" else [outcome])


@pytest.mark.parametrize(
    ("job", "may_start"),
    [
        ({"NumVacatesByReason": {"SingularityTestFailed": 2}}, True),
        ({"NumVacatesByReason": {"SingularityTestFailed": 3}}, False),
        ({"NumShadowStarts": 100, "NumHolds": 1}, True),
        ({"NumShadowStarts": 100}, False),
    ],
)
def test_a_looping_job_matches_no_machine_until_the_schedd_removes_it(job, may_start):
    idle = {"JobStatus": 1, "RemoteWallClockTime": 10**6, **job}
    assert (evaluate("requirements", idle), evaluate("periodic_remove", idle)) == (may_start, not may_start)


@pytest.mark.parametrize(
    ("subcode", "times", "provisioned", "expected"),
    [(102, 1, 512, (1024, 1)), (102, 2, 1024, (1536, 1)), (104, 1, 512, (512, 2)), (104, 2, 1024, (1024, 4))],
)
def test_only_the_resource_that_ran_out_grows_and_only_to_its_cap(subcode, times, provisioned, expected):
    job = held(34, kind="JobOutOfResources", times=times) | {"MemoryProvisioned": provisioned, "DiskProvisioned": 2**20}
    job |= {"LastHoldReasonCode": 34, "LastHoldReasonSubCode": subcode}
    memory, disk = (
        evaluate(key, job, {"max_memory": "1.5G"}, memory="512M", disk="1G")
        for key in ("request_memory", "request_disk")
    )
    assert (memory, disk / 2**20) == expected


@pytest.mark.parametrize(
    ("code", "subcode", "cause"),
    [(34, 102, "memory"), (34, 0, "memory"), (34, 104, "disk"), (35, 0, "image"), (47, 0, "timeout")],
)
def test_a_job_removed_after_a_hold_fails_for_the_holds_cause(code, subcode, cause):
    ad = {
        "ClusterId": 1,
        "ProcId": 0,
        "JobStatus": 3,
        "LastJobStatus": 5,
        "RemoveReason": "The job attribute PeriodicRemove",
    }
    ad |= {"LastHoldReason": "", "LastHoldReasonCode": code, "LastHoldReasonSubCode": subcode}
    assert ads.ended_view(ad, "s", "", None).cause == cause


def test_site_keys_are_layered_and_requirements_combined():
    site = {"submit": {"Requirements": "A", "+P": '"site"', "rank": "1"}}
    site["rules"] = [
        {"match": "t*", "submit": {"requirements": "B", "RANK": "2"}},
        {"match": "x", "submit": {"rank": "3"}},
    ]
    found = keys(site, runtime="docker", submit={"MY.P": '"task"'})
    assert re.fullmatch(r"\(\(TARGET.HasDocker\) && .*\) && \(\(A\) && \(B\)\)", found["requirements"])
    assert (found["RANK"], found["MY.P"]) == ("2", '"task"')
    assert not found.keys() & {"rank", "+P"}


def test_a_workers_path_narrows_the_runtime_to_one_that_can_mount_it():
    volumes = {"docker_volumes": {"/shared:/mnt": "S"}}
    docker = keys(volumes, mounts=["/shared/hg38:/mnt/hg38"])
    assert "(TARGET.HasDocker) && (TARGET.HasDockerVolumeS)" in docker["requirements"]
    apptainer = keys(volumes | {"apptainer_binds": True}, mounts=["/shared/hg38:/ref:ro"])
    assert (apptainer["MY.SingularityBind"], apptainer["MY.WantSandboxImage"]) == ('"/shared/hg38:/ref:ro"', "true")
    with pytest.raises(InvalidInputError, match="-i /shared/hg38"):
        keys(volumes, mounts=["/shared/hg38:/ref"])


def test_a_retry_never_asks_for_more_than_the_largest_machine_has():
    settings = load_settings()
    needs = requirements_of(Task(**DEFAULTS, memory="3G", disk="1G"), settings)
    assert machines.admit(needs, [LARGE], settings).memory_steps == (3072, 6144, 8000)


def test_python_and_the_bootstrap_agree_on_exit_codes():
    in_shell = re.findall(r"^EXIT_(\w+)=(\d+)$", (SOURCES / "shim-lib/common.sh").read_text(), re.M)
    assert {name: int(code) for name, code in in_shell} == {code.name: code.value for code in Exit}


def test_help_loads_neither_boto3_nor_the_bindings_and_importing_changes_nothing(tmp_path):
    script = """if True:
        import sys, threading, shim
        assert (threading.active_count(), [m for m in sys.modules if m.startswith("shim.")]) == (1, [])
        from shim.cli import shim
        for words in [[], *([name] for name in shim.commands)]:
            shim([*words, "--help"], standalone_mode=False)
        assert not {"boto3", "botocore", "htcondor2"} & set(sys.modules)"""
    subprocess.run(
        [sys.executable, "-c", script], env={"HOME": str(tmp_path)}, cwd=tmp_path, check=True, capture_output=True
    )
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_works_where_the_bindings_do_not_exist():
    script = "import sys; sys.modules.update(htcondor2=None, classad2=None); import shim.cli; shim.cli.main()"
    words = ["run", "--dry-run", "--image", "unused:1", "--", "true"]
    assert (
        "universe = container"
        in subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_logs_mask_secrets(capsys, monkeypatch, log_format):
    monkeypatch.setattr(logs._output, "format", log_format)
    logs.hide("hunter2-canary")
    logs.log.info("the key is hunter2-canary", session_token="another-canary")
    said = capsys.readouterr().err
    assert ("canary" in said, "the key is ***" in said, said.startswith("{")) == (False, True, log_format == "json")


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "meaning"),
    [
        (21, 0, "Job failed to complete in 72 hrs", "time"),
        (21, 0, "Job exceeded 20 hours of run time", "time"),
        (26, 0, "memory usage exceeded request_memory", "memory"),
        (26, 0, "disk usage exceeded request_disk", "disk"),
        (21, 101, "cpu usage exceeded request_cpus", "other"),
        (34, 0, "", "memory"),
        (1, 0, "disk swap at noon", "person"),
        (19, 0, "", "worker"),
    ],
)
def test_the_policy_and_the_launcher_read_a_hold_alike(code, subcode, reason, meaning):
    assert evaluate("MY.ShimHold", held(code, subcode, reason)) == meaning_of(code, subcode, reason) == meaning


@pytest.mark.parametrize(
    ("code", "completions", "starts", "leaves"),
    [(255, 3, 3, False), (255, 4, 4, True), (255, 4, 5, False), (88, 1, 1, False), (0, 1, 1, True), (85, 1, 1, True)],
)
def test_what_may_be_a_workers_fault_is_retried_and_an_eviction_buys_one_more_try(code, completions, starts, leaves):
    job = {"ExitCode": code, "NumJobCompletions": completions, "NumShadowStarts": starts}
    assert evaluate("on_exit_remove", job) is leaves


@pytest.mark.parametrize(
    "trouble",
    [
        {"NumHolds": 1, "LastHoldReasonCode": 19, "LastHoldReason": "A hook failed"},
        {"NumJobCompletions": 1, "ExitCode": 127},
    ],
)
@pytest.mark.parametrize(
    ("status", "machines", "blamed"),
    [
        (1, ["bad"], ("bad",)),
        (2, ["good", "bad"], ("bad",)),
        (1, ["good", "bad"], ()),
        (2, ["next", "good", "bad"], ()),
    ],
)
def test_a_machine_that_only_evicted_a_job_is_not_blamed_for_its_earlier_trouble(trouble, status, machines, blamed):
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": status, "NumShadowStarts": len(machines), **trouble}
    view = ads.queued_view(ad | {f"MachineAttrMachine{n}": name for n, name in enumerate(machines)}, "s")
    assert (view.failed_on, "good" in (view.reason or "")) == (blamed, False)


def test_the_history_is_given_its_end_as_an_expression_since_some_bindings_take_no_string(monkeypatch):
    agent, schedd = pytest.importorskip("shim.backends.condor.agent"), MagicMock()
    monkeypatch.setattr(agent.Agent, "_schedd", lambda _: schedd)
    agent.Agent(None, "127.0.0.1:9", 2).history("true", [], most=1, since=7)
    end = schedd.history.call_args.kwargs["since"]
    assert isinstance(end, classad2.ExprTree)
    assert [end.eval(classad2.ClassAd({"EnteredCurrentStatus": time})) for time in (6, 7)] == [True, False]


def test_a_disconnected_worker_does_not_look_well():
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": 2, "JobDisconnectedDate": 1000, "JobLeaseDuration": 2400}
    assert ads.queued_view(ad, "s").reason.startswith("Disconnected")


def test_profiles_derive_keys_from_time_and_gpus():
    assert [keys({"profile": "ospool"}, time=t)["+JobDurationCategory"] for t in ("20h", "30h")] == [
        '"Medium"',
        '"Long"',
    ]
    assert [keys({"profile": "chtc"}, gpus=n).get("+WantGPULab") for n in (0, 1)] == [None, "true"]
    site = {"rules": [{"submit": {"+RequestRuntime": "{{seconds}}"}}]}
    assert [keys(site, time=t).get("+RequestRuntime") for t in ("1h", None)] == ["3600", None]


def test_a_gpus_memory_and_capability_become_keys():
    found = keys(gpus=1, gpu_memory="16G", gpu_capability=8)
    assert (found["gpus_minimum_memory"], found["gpus_minimum_capability"]) == ("16384M", "8.0")
    with pytest.raises(InvalidInputError, match="--gpus 1"):
        keys(gpu_memory="16G")


def test_an_image_file_counts_in_the_default_disk(tmp_path):
    with (sif := tmp_path / "big.sif").open("wb") as file:
        file.truncate(3 * 2**30)
    assert evaluate("request_disk", {}, image=str(sif)) == 5 * 2**20


@pytest.mark.parametrize(("mib", "is_common"), [(99, False), (100, True)])
def test_only_a_large_image_is_worth_the_wait_for_a_common_file(mib, is_common, tmp_path):
    with (sif := tmp_path / "x.sif").open("wb") as file:
        file.truncate(mib * 2**20)
    settings, task = load_settings(), Task(**DEFAULTS | {"image": str(sif)})
    needs = replace(requirements_of(task, settings).with_default_disk(0, settings), shares_image=True)
    jobs = job_set(RunKeys("s3://b/", "r"), needs, [task, task], 1, settings, None)
    assert ("container_is_common" in describe(jobs, settings)) is is_common


def test_a_worker_needs_a_plugin_for_every_address_that_the_job_is_sent():
    found = keys(image="osdf:///ospool/ap1/data/x.sif", inputs=["https://127.0.0.1:9/a.gz"])
    assert re.findall(r'stringListIMember\("(\w+)"', found["requirements"]) == ["https", "osdf"]


def test_a_task_that_is_longer_than_the_site_allows_is_refused_unless_it_saves():
    with pytest.raises(InvalidInputError, match=r"after 40h.*--checkpoint"):
        keys({"profile": "ospool"}, time="50h")
    assert keys({"profile": "ospool"}, time="50h", checkpoint="saves")["+JobDurationCategory"] == '"Long"'


def test_an_image_that_the_worker_fetches_counts_in_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(Images, "_crane", lambda *_: '{"layers": [{"size": 100}, {"size": 20}]}')
    (sif := tmp_path / "x.sif").write_bytes(b"1234567")
    images = Images(load_settings(ask_registries=True), StateDirectory(tmp_path))
    names = ["unused:1", f"osdf://{sif}", "osdf:///elsewhere/x.sif", "/cvmfs/x"]
    assert [images.disk_to_fetch(Image.parse(name)) for name in names] == [600, 7, 5 * 2**30, 0]


def test_a_job_keeps_off_the_sites_that_could_not_reach_the_store_until_they_all_have_failed():
    pytest.importorskip("htcondor2")  # it adds the functions on lists
    settings, job = load_settings(), {"JobCurrentStartDate": int(time.time()), "ExitCode": Exit.STORE_BEFORE.value}
    pool = [{"Machine": "a.east"}, {"Machine": "b.east"}, {"Machine": "a.west"}, {"Machine": "n1", SITE: "North Hall"}]
    needs = requirements_of(task := Task(**DEFAULTS), settings).with_default_disk(0, settings)
    needs = machines.admit(needs, [each | LARGE for each in pool], load_settings(submit_anyway=True))
    found = policy_keys(
        job_set(RunKeys("s3://b/", "r"), needs, [task], 1, settings, None), load_settings(worker_retries=0)
    )
    ad = classad2.ClassAd(
        job
        | {name.removeprefix("MY."): classad2.ExprTree(found[name]) for name in found if name != "job_machine_attrs"}
    )

    def open_after_a_failure_on(machine):
        ad.update(
            {
                "MachineAttrMachine0": machine["Machine"],
                f"MachineAttr{SITE}0": machine.get(SITE, classad2.Value.Undefined),
            }
        )
        ad.update({"LastHoldReason": ad.eval("on_exit_hold_reason"), "LastHoldReasonCode": 3})
        return [ad.symmetricMatch(classad2.ClassAd(each | {"Requirements": True})) for each in pool]

    assert open_after_a_failure_on(pool[0]) == [False, False, True, True]
    assert open_after_a_failure_on(pool[3]) == [False, False, True, False]
    assert open_after_a_failure_on(pool[2]) == [True, True, False, True]


def test_a_new_start_is_not_said_to_be_disconnected_for_an_earlier_one():
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": 2, "JobDisconnectedDate": 1000, "EnteredCurrentStatus": 2000}
    assert ads.queued_view(ad, "schedd").reason is None


def test_a_job_whose_files_never_reach_the_schedd_says_so_and_is_not_called_cancelled():
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": 5, "HoldReasonCode": 16, "EnteredCurrentStatus": 1000}
    assert "yet to get its files" in ads.queued_view(ad, "schedd").reason
    removed = ad | {"JobStatus": 3, "RemoveReason": "Staging of job files failed"}
    assert ads.ended_view(removed, "schedd", "", None).cause == "lost"


@pytest.mark.parametrize(
    ("job", "megabytes"),
    [
        ({}, 2048),
        ({"NumJobCompletions": 3, "ExitCode": Exit.RERUN.value, "MemoryProvisioned": 2048}, 2048),
        ({"NumJobCompletions": 1, "ExitCode": Exit.MORE_MEMORY.value}, 4096),
        ({"NumJobCompletions": 1, "ExitCode": Exit.MORE_DISK.value}, 2048),
        # One hold that was counted three times, and then a start that the old slot refused.
        (BY_THE_SYSTEM | {"NumHoldsByReason": {"SystemPolicy": 3}, "NumShadowStarts": 2}, 4096),
        (BY_THE_SYSTEM | {"NumHoldsByReason": {"SystemPolicy": 6}, "NumShadowStarts": 2}, 8192),
        ({"NumJobCompletions": 2, "ExitCode": Exit.RERUN.value, "MemoryProvisioned": 4096}, 4096),
        ({"LastHoldReasonCode": 34, "NumHoldsByReason": {"JobOutOfResources": 4}}, 32768),
    ],
)
def test_a_request_of_auto_grows_when_the_site_or_the_bootstrap_asks(job, megabytes):
    assert evaluate("request_memory", job, memory="auto") == megabytes


@pytest.mark.parametrize(("provisioned", "is_released"), [(4096, True), (8192, False)])
def test_holds_for_disk_do_not_use_up_the_growth_of_memory(provisioned, is_released):
    job = {"JobStatus": 5, "HoldReasonCode": 34, "NumHolds": 9, "NumHoldsByReason": {"JobOutOfResources": 9}}
    job["MemoryProvisioned"] = provisioned
    assert evaluate("periodic_release", job, {"max_memory": "8G"}, memory="auto") is is_released


@pytest.mark.parametrize(
    ("fields", "starts", "executions", "is_removed"),
    [
        ({"pack": 10}, 12, 12, False),
        ({"pack": 10}, 36, 26, False),
        ({"pack": 10}, 12, 1, True),
        ({"pack": 10}, 62, 26, True),
        ({"pack": 10}, 100, 100, True),
        ({"checkpoint": "state"}, 36, 26, False),
        ({"checkpoint": "state"}, 500, 450, False),
        ({"checkpoint": "state"}, 12, 1, True),
        ({"checkpoint": "state"}, 62, 26, True),
        ({"checkpoint": "state"}, 500, 400, True),
    ],
)
def test_an_often_evicted_job_that_keeps_its_progress_is_no_start_loop(fields, starts, executions, is_removed):
    job = {"JobStatus": 1, "NumShadowStarts": starts, "NumJobStarts": executions, "RemoteWallClockTime": 5 * starts}
    assert evaluate("periodic_remove", job, **fields) is is_removed
