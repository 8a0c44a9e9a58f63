"""Runs the command line from a checkout: `python cli.py check path/to/verl`."""

from avgfix.cli import main

if __name__ == "__main__":
    main(prog_name="avgfix")
