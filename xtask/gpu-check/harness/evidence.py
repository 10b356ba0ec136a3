"""The files that one row saves."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from .page import Page


@dataclass
class Evidence:
    files: dict[str, bytes] = field(default_factory=dict)

    def save(self, name: str, contents: str | bytes) -> None:
        self.files[name] = contents.encode() if isinstance(contents, str) else contents

    def save_json(self, name: str, value: object) -> None:
        self.save(name, json.dumps(value))

    def append_json(self, name: str, value: object) -> None:
        self.save(name, self.files.get(name, b"") + json.dumps(value).encode() + b"\n")

    def text(self, name: str) -> str:
        return self.files[name].decode(errors="replace")

    def json(self, name: str) -> Any:
        return json.loads(self.files[name])

    def json_lines(self, name: str) -> list[Any]:
        return [json.loads(line) for line in self.files[name].splitlines()]

    def page(self, name: str = "metrics.prom") -> Page:
        """By default, the page at the row's end, while its workers were still alive."""
        return Page(self.text(name))

    @property
    def pid(self) -> int:
        """Of the row's first worker."""
        return int(self.json("row.json")["pids"][0])
