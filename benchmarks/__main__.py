"""`make bench`: each measurement beside its baseline, as a Markdown table."""

import click

from benchmarks import scheduling, transfers
from benchmarks.bench import own_sandbox

MEASUREMENTS = {
    measure.__name__: measure
    for measure in (
        scheduling.planning,  # first, since a child's peak memory starts at that of this process
        scheduling.no_ops,
        transfers.staging,
        transfers.caching,
        scheduling.status,
        scheduling.queueing,
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MEASUREMENTS)))
def main(names: tuple[str, ...]) -> None:
    """Run the named measurements, or all of them."""
    with own_sandbox(cpus=4) as bench:
        click.echo("| Work | shim | Baseline | Ratio |\n|---|---|---|---|")
        for name in names or MEASUREMENTS:
            for row in MEASUREMENTS[name](bench):
                click.echo(f"| {' | '.join(row)} |")


main()
