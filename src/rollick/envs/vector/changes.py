"""What callbacks have done to a run's environments, and when, so that a resume can do it again."""

from collections.abc import Sequence
from typing import Any

from rollick.envs.access import Access


class Changes:
    def __init__(self, num_envs: int, facts: dict[str, Any] | None = None) -> None:
        self.made = [Access(*each) for each in facts["made"]] if facts else []
        # For each environment, the length of its log of actions at each change since that log
        # began. Those are the last of the changes.
        self.marks: list[list[int]] = facts["marks"] if facts else [[] for _ in range(num_envs)]

    def note(self, change: Access, logs: Sequence[Sequence[object] | None]) -> None:
        self.made.append(change)
        for marks, log in zip(self.marks, logs, strict=True):
            if log is None:
                marks.clear()
            else:
                marks.append(len(log))

    def count_by(self, index: int, actions: int) -> int:
        """Count the changes made before an environment had gone past so many logged actions."""
        return len(self.made) - sum(mark > actions for mark in self.marks[index])

    def facts(self) -> dict[str, Any]:
        """Give plain data. Of the changes before every log, drop each value that was replaced."""
        old = len(self.made) - max(map(len, self.marks))
        kept, replaced = [], set[str]()
        for change in reversed(self.made[:old]):
            if change.kind == "call" or change.name not in replaced:
                kept.append(change)
            # A call may have read any value that was set before it.
            replaced = set() if change.kind == "call" else replaced | {change.name}
        self.made[:old] = reversed(kept)
        return {"made": self.made, "marks": self.marks}
