"""Findings for programs: JSON, SARIF 2.1.0 and GitHub's workflow annotations."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

import avgfix
from avgfix.analysis.findings import Finding, Report
from avgfix.analysis.rules.registry import RULES
from avgfix.errors import printable
from avgfix.tree.discovery import absolute
from avgfix.tree.layout import git_root, is_within


def as_json(report: Report, **extra: object) -> str:
    document = {
        "schema": 1,
        "files_scanned": report.files_scanned,
        "findings": list(map(asdict, report.findings)),
        "errors": list(map(asdict, report.errors)),
        "notes": report.notes,
        **extra,
    }
    return json.dumps(document, indent=2)


def _full_message(finding: Finding) -> str:
    ending = " (`avgfix apply` does this)" if finding.fixable else ""
    return f"{finding.message}. Fix: {finding.advice}{ending}."


def _from_repository(path: str) -> str:
    """Start a path at the root of the repository that the job runs in, or else of the file's own, as GitHub does."""
    whole = absolute(path)
    roots = (git_root(os.getcwd()), git_root(whole))
    return next((os.path.relpath(whole, root) for root in roots if root and is_within(whole, root)), path)


def as_annotations(report: Report) -> str:
    lines = []
    for finding in report.findings:
        place = {"file": _from_repository(finding.path), "line": finding.line, "endLine": finding.end_line}
        if finding.line == finding.end_line:  # GitHub takes columns only for an annotation of one line
            place.update(col=finding.column, endColumn=finding.end_column)
        lines.append(_annotation(finding.level, _full_message(finding), **place, title=f"avgfix {finding.code}"))
    for problem in report.errors:
        path = _from_repository(problem.path)
        lines.append(_annotation("error", problem.message, file=path, line=problem.line or 1, title="avgfix"))
    return "\n".join(lines)


def _annotation(level: str, message: str, **properties: object) -> str:
    def escaped(value: object, reserved: str) -> str:
        return printable("".join(f"%{ord(char):02X}" if char in reserved else char for char in str(value)))

    listed = ",".join(name + "=" + escaped(value, "%\r\n:,") for name, value in properties.items())
    return f"::{level} {listed}::" + escaped(message, "%\r\n")


def as_sarif(report: Report) -> str:
    rules = [
        {
            "id": rule.code,
            "shortDescription": {"text": rule.title},
            "fullDescription": {"text": rule.why},
            "help": {"text": f"{rule.why}\n\n{rule.example}", "markdown": f"{rule.why}\n\n```diff\n{rule.example}```"},
            "defaultConfiguration": {"level": rule.level},
        }
        for rule in RULES.values()
    ]
    notifications = [
        {
            "level": "error",
            "message": _sarif_message(problem.message),
            "locations": [_sarif_location(problem.path, {"startLine": problem.line or 1})],
        }
        for problem in report.errors
    ]
    seen: Counter[str] = Counter()
    run = {
        "tool": {"driver": {"name": "avgfix", "version": avgfix.__version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}],
        "results": [_sarif_result(finding, seen) for finding in report.findings],
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _sarif_result(finding: Finding, seen: Counter[str]) -> dict[str, Any]:
    # The fingerprint leaves the line's number out, so that an alert outlives edits above it.
    identity = ascii([finding.code, _from_repository(finding.path), finding.source_line.split()])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    seen[digest] += 1
    region = {
        "startLine": finding.line,
        "startColumn": finding.column,
        "endLine": finding.end_line,
        "endColumn": finding.end_column,
    }
    return {
        "ruleId": finding.code,
        "ruleIndex": list(RULES).index(finding.code),
        "level": finding.level,
        "message": _sarif_message(_full_message(finding)),
        "locations": [_sarif_location(finding.path, region)],
        "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},
    }


def _sarif_message(text: str) -> dict[str, str]:
    """Escape what SARIF would read as a link, `[text](target)`, or as a placeholder, `{0}`."""
    return {"text": printable(text).replace("](", "\\](").replace("{", "{{").replace("}", "}}")}


def _sarif_location(path: str, region: dict[str, int]) -> dict[str, Any]:
    path = _from_repository(path)
    uri = ("file://" if os.path.isabs(path) else "") + quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
