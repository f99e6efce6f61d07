"""Items as tasks of a Label Studio project.

Label Studio makes a new task of every import, so each write first looks for the item's tasks. A task never changes,
since somebody may be reading it, and their label would then cover turns that they did not see. A revision with other
turns becomes a new task. The old one is then deleted, unless somebody has begun to label it.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Question, QuestionsError, load_questions
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.label_studio.api import LabelStudio
from otel_runtree.sinks.label_studio.config import labelling_config, task_data
from otel_runtree.sinks.settings import SinkSettings


def questions_at(path: Path) -> tuple[Question, ...]:
    """Those of a folder of items, or those in a file. The failure modes of the folder come with either."""
    return load_questions(path) if path.is_dir() else load_questions(path.parent, path)


class LabelStudioSink:
    # Late spans mostly come within this time, and each revision that is sent may create another task.
    settle_seconds = 10.0

    def __init__(self, url: str, settings: SinkSettings) -> None:
        self._api = LabelStudio(url, settings)
        self.name, self.close = self._api.name, self._api.close
        try:
            path = settings.label_studio_questions
            self._questions = questions_at(path) if path else DEFAULT_QUESTIONS
        except QuestionsError as error:
            raise SettingError(str(error)) from None

    def write(self, trace: FinishedTrace) -> None:
        data = task_data(trace.item, self._questions)
        with self._api.expecting_its_replies():
            self._write(self._project(), data)

    def _write(self, project: int, data: dict[str, Any]) -> None:
        tasks = self._tasks(project, data["item_id"])
        if any(task["data"]["turns"] == data["turns"] or task["data"]["revision"] > data["revision"] for task in tasks):
            return
        self._api.call("POST", f"/api/projects/{project}/import", [{"data": data}])
        for task in tasks:
            if not (task["annotations"] or task["drafts"]):
                self._api.call("DELETE", f"/api/tasks/{task['id']}/")

    def _project(self) -> int:
        if (project := self._api.project()) is not None:
            return project
        new = {"title": self._api.title, "label_config": labelling_config(self._questions)}
        made: int = self._api.call("POST", "/api/projects/", new)["id"]
        # If two senders have each made one, both go on with the older.
        return self._api.project() or made

    def _tasks(self, project: int, item_id: str) -> list[dict[str, Any]]:
        wanted = {"filter": "filter:tasks:data.item_id", "operator": "equal", "type": "String", "value": item_id}
        query = json.dumps({"filters": {"conjunction": "and", "items": [wanted]}})
        found = self._api.call("GET", "/api/tasks/", project=project, query=query, fields="all")["tasks"]
        return [task for task in found if task["data"].get("item_id") == item_id]
