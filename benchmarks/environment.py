"""Times `check --environment` on the tests' own environment, beside ast-grep on the same folder."""

import json
import statistics
import sysconfig

from benchmarks import table
from benchmarks.speed import AST_GREP, CHECK, measure

ROUNDS = 3


def main():
    site = sysconfig.get_path("purelib")
    commands = {
        "ast-grep": [*AST_GREP, "--no-ignore=hidden", "--no-ignore=vcs", "--no-ignore=parent", site],
        "ast-grep, without torch": [
            *AST_GREP,
            "--no-ignore=hidden",
            "--no-ignore=vcs",
            "--no-ignore=parent",
            "--globs=!**/site-packages/torch/**",
            site,
        ],
        "avgfix check --environment": [*CHECK, "--environment"],
    }
    rounds = [[measure(command) for command in commands.values()] for _ in range(ROUNDS)]
    print(f"{json.loads(rounds[0][-1].output)['files_scanned']} files\n")
    rows = [
        (name, f"{statistics.median(run.seconds for run in runs):.1f}", f"{max(run.megabytes for run in runs):.0f}")
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=True)
    ]
    print(table(["Command", "Seconds", "Peak MB"], rows))


if __name__ == "__main__":
    main()
