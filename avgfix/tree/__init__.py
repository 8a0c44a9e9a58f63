"""The file system: discovery, packages, installed distributions, all-or-nothing writes and undo."""
