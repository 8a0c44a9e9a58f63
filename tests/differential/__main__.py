import sys

from tests.differential import run_programs

first, end = map(int, sys.argv[1:])
failures, tally = run_programs(first, end, timeout=120 + end - first)
for name, count in sorted(tally.items()):
    print(f"{count:>6}  {name}")
print(*failures, f"{end - first} programs, {len(failures)} failures", sep="\n")
sys.exit(bool(failures))
