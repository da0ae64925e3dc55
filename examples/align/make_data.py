"""Writes a random genome, reads of 12 samples from it, and their table. The file of S07 is cut short."""

import gzip
import random
from pathlib import Path

chance = random.Random(1)
genome = "".join(chance.choices("ACGT", k=20_000))
Path("g.fa").write_text(f">chr1\n{genome}\n")
Path("reads").mkdir(exist_ok=True)
samples = [f"S{number:02}" for number in range(1, 13)]
for number, sample in enumerate(samples, 1):
    starts = (chance.randrange(len(genome) - 100) for _ in range(100 * number))
    reads = "".join(f"@r{n}\n{genome[start : start + 100]}\n+\n{'I' * 100}\n" for n, start in enumerate(starts))
    Path(f"reads/{sample}.fq.gz").write_bytes(gzip.compress(reads.encode(), mtime=0))
Path("samples.csv").write_text("sample,reads\n" + "".join(f"{sample},reads/{sample}.fq.gz\n" for sample in samples))

damaged = Path("reads/S07.fq.gz")
damaged.rename("S07-whole.fq.gz")
damaged.write_bytes(Path("S07-whole.fq.gz").read_bytes()[:9000])
