"""`make bench`: each measurement beside its baseline, as a Markdown table."""

from collections.abc import Iterable
from dataclasses import replace

import click

from benchmarks import bulk, distance, pipelines, python, scheduling, sizing, software, transfers, workflows
from benchmarks.bench import export, own_sandbox, using

MEASUREMENTS = {
    measure.__name__: measure
    for measure in (
        scheduling.planning,  # first, since a child's peak memory starts at that of this process
        pipelines.planning_steps,
        scheduling.no_ops,
        sizing.sizing,
        transfers.staging,
        transfers.caching,
        scheduling.status,
        scheduling.queueing,
        bulk.submit_loop,
        bulk.cancelling,
        bulk.fetching,
        bulk.rerunning,
        bulk.scattering,
        bulk.sharing_a_prefix,
        pipelines.handing_on,
        transfers.checkpointing,
        python.function_calls,
        workflows.conda_rules,
        software.environments,
        software.conversion,
        distance.far_store,
    )
}
NOT_REPEATED_WITH_ANOTHER_COMMIT = (scheduling.no_ops, sizing.sizing, distance.far_store, workflows.conda_rules)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MEASUREMENTS)))
@click.option("--beside", metavar="COMMIT", help="Measure that commit too, in the same run.")
@click.option("--rounds", type=click.IntRange(1), help="Of each transfer.  [default: 11 to fetch, 7 to upload]")
def main(names: tuple[str, ...], beside: str | None, rounds: int | None) -> None:
    """Run the named measurements, or all of them."""
    with own_sandbox(cpus=4) as bench:
        bench = replace(bench, rounds=rounds, other=export(beside, bench.directory()) if beside else None)
        click.echo("| Work | shim | Baseline | Ratio |\n|---|---|---|---|")
        for measure in map(MEASUREMENTS.get, names or MEASUREMENTS):
            _print(measure(bench))
            if bench.other and measure not in NOT_REPEATED_WITH_ANOTHER_COMMIT:
                with using(bench.other):
                    _print(measure(bench), f" ({beside})")


def _print(rows: Iterable[scheduling.Row], whose: str = "") -> None:
    for work, *figures in rows:
        click.echo(f"| {' | '.join([work + whose, *figures])} |")


main()
