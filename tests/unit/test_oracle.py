"""The oracle on a simulated site. CONDOR_SHIM_TEST_SEQUENCES and CONDOR_SHIM_TEST_SEED make a longer search.

`make chaos ARGS="--work edits"` runs it on a real pool. Its model has no destinations, mounts, checkpoints or cache.
"""

import os
from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.support.oracle.simulated import SimulatedSite
from tests.support.oracle.user import COMMANDS, EDITS, EVENTS, User

NUMBERS = st.integers(0, 9999)
SEQUENCES = int(os.environ.get("CONDOR_SHIM_TEST_SEQUENCES", 25))
SEED = int(os.environ.get("CONDOR_SHIM_TEST_SEED", 1))


@pytest.mark.timeout(12 * SEQUENCES)
def test_what_is_called_done_is_what_a_clean_run_would_give(record_property):
    seen = Counter()

    @hypothesis.seed(SEED)
    class Sequence(RuleBasedStateMachine):
        user = None

        @initialize(number=NUMBERS, has_image_file=st.booleans(), has_run=st.booleans())
        def begin(self, number, has_image_file, has_run):
            self.user = User(SimulatedSite(has_image_file), number)
            self.user.act("run_to_the_end" if has_run else "run", number)

        @rule(action=st.sampled_from([*COMMANDS, *EVENTS]), number=NUMBERS)
        def act(self, action, number):
            self.user.act(action, number)

        @rule(edit=st.sampled_from(EDITS), then=st.sampled_from([None, *COMMANDS[:4]]), number=NUMBERS)
        def edit(self, edit, then, number):
            self.user.act(edit, number)
            if then:
                self.user.act(then, number)

        def teardown(self):
            if self.user:
                seen.update(self.user.done, sequences=1)
                self.user.site.close()

    settings = hypothesis.settings(
        max_examples=SEQUENCES,
        stateful_step_count=15,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    run_state_machine_as_test(Sequence, settings=settings)
    record_property("oracle", dict(seen))
    assert all(seen[kind] for kind in ("succeeded", "failed", "killed", "refused", "executions"))
