"""Every public function on inputs of every shape, type and container, ranked by the ratio to its fastest peer.

`python -m benchmarks.sweep [JOBS [CASES]]` takes two regular expressions, such as `'^ece$' 'float16|K=3 '`.
`cases.py` makes the inputs and `jobs.py` says what a job is. Each module `*_jobs.py` lists some in `JOBS`.
"""

import pkgutil
import re
import statistics
import sys
import warnings
from importlib import import_module

from benchmarks.harness import duration, table_head, table_row, times
from benchmarks.sweep.cases import all_cases

FLOOR = 2
_ROWS_SHOWN = 40


def all_jobs():
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name.endswith("_jobs")]
    return [job for name in names for job in import_module(f"{__name__}.{name}").JOBS]


def print_worst(title, results, key):
    if not results:
        return
    print(f"{title}:\n")
    table_head("Job", "Input", "Calibrant", "Fastest peer", "Speed-up", "Over reading", "Memory over input")
    for result in sorted(results, key=key)[:_ROWS_SHOWN]:
        peer = (f"{result.peer}, {duration(result.peer_time)}", times(result.speed_up)) if result.peer else ("", "")
        cost = times(result.over_reading), times(result.memory)
        table_row(result.job, result.case, duration(result.time), *peer, *cost)
    print()


def print_summary(jobs, results):
    table_head("Job", "Inputs", "Median speed-up", "Least speed-up", "Under 2x", "Over reading, largest inputs")
    for job in jobs:
        own = [result for result in results if result.job == job.name]
        raced = [result for result in own if result.is_raced]
        speed = ["no race", "", ""]
        if raced:
            worst = min(raced, key=lambda result: result.speed_up)
            speed = [
                times(statistics.median(result.speed_up for result in raced)),
                f"{times(worst.speed_up)} ({worst.peer}; {worst.case})",
                f"{sum(result.speed_up < FLOOR for result in raced)} of {len(raced)}",
            ]
        if own:
            large = [result for result in own if result.cells >= min(1e6, max(each.cells for each in own))]
            table_row(f"`{job.name}`", len(own), *speed, times(statistics.median(r.over_reading for r in large)))
    print()


def main(job_pattern="", case_pattern=""):
    warnings.simplefilter("ignore")  # The peers' own.
    jobs = [job for job in all_jobs() if re.search(job_pattern, job.name)]
    results = []
    try:
        for case in all_cases():
            if re.search(case_pattern, str(case)):
                print(case, file=sys.stderr, flush=True)
                results += [job.run(case) for job in jobs if job.takes(case)]
    finally:  # After an error or Ctrl-C, show what there is so far.
        exit_code = print_results(jobs, results)
    return exit_code


def print_results(jobs, results):
    """Returns an exit code: 1 if a job is under the floor, or disagrees with a peer."""
    raced, slow = (
        [result for result in results if result.is_raced],
        [result for result in results if result.time > 5e-3],
    )
    print_worst("Least ahead of a peer", raced, lambda result: result.speed_up)
    print_worst("Furthest from reading, of those over 5 ms", slow, lambda result: -result.over_reading)
    print_summary(jobs, results)
    disagreements = [line for result in results for line in result.disagreements]
    print(*disagreements, sep="\n")
    return int(bool(disagreements) or any(result.speed_up < FLOOR for result in raced))
