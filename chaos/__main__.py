"""`make chaos`. Exits 1 if any promise was broken."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import chaos
from chaos.trial import trial
from tests.support.postgres import Postgres, find_binaries


def main() -> int:
    parser = argparse.ArgumentParser("make chaos", description=chaos.__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--keys", choices=["honoured", "ignored"], help="by the provider; default: one trial of each")
    parser.add_argument("--seed", type=int, default=1, help="fixes the orders, the victims and the dropped replies")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    binaries = find_binaries() or sys.exit("PostgreSQL's initdb was not found. Install postgresql.")
    broken = False
    for keys in [options.keys] if options.keys else ["honoured", "ignored"]:
        print(f"{options.runs:,} runs, keys {keys}, seed {options.seed}", flush=True)
        folder = Path(tempfile.mkdtemp(prefix="handrail-chaos-"))
        with Postgres(binaries) as postgres:
            report = asyncio.run(trial(postgres, folder, runs=options.runs, keys=keys, seed=options.seed))
        for counts in (report.faults, report.facts, {name: len(ids) for name, ids in report.violations.items()}):
            print("  " + ", ".join(f"{name}: {count:,}" for name, count in counts.items()), flush=True)
        if any(report.violations.values()):
            broken = True
            print(f"  BROKEN: { {name: ids[:10] for name, ids in report.violations.items() if ids} }. Logs: {folder}")
        else:
            shutil.rmtree(folder)
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
