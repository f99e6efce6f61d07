"""A real Label Studio on SQLite, on loopback, with its telemetry off."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import urllib3

from integration.environments import environment, free_port
from integration.servers import running

USER, PASSWORD, TOKEN = "ann@example.com", "test-password-1", "tokenforthetests"
NO_CALLS_HOME = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


@dataclass
class LabelStudio:
    url: str

    def call(self, method, path, body=None):
        reply = urllib3.request(
            method, self.url + path, json=body, headers={"Authorization": f"Token {TOKEN}"}, timeout=60
        )
        assert reply.status < 300, reply.data
        return json.loads(reply.data or b"null")

    def tasks(self, title):
        [project] = [
            listed["id"] for listed in self.call("GET", "/api/projects/")["results"] if listed["title"] == title
        ]
        tasks = self.call("GET", f"/api/projects/{project}/export?exportType=JSON&download_all_tasks=true")
        return sorted(tasks, key=lambda task: task["id"])

    def page(self, browser, task):
        """A signed-in page on which the task is open."""
        page = browser.new_context(viewport={"width": 1600, "height": 1400}).new_page()
        page.set_default_timeout(90_000)
        # The server would fetch these from GitHub.
        page.route("**/heidi-tips*", lambda route: route.abort())
        page.goto(f"{self.url}/user/login/?next=/projects/{task['project']}/data?task={task['id']}")
        page.fill("#email", USER)
        page.fill("#password", PASSWORD)
        page.press("#password", "Enter")
        return page


@contextmanager
def running_label_studio(folder):
    """The first start migrates a new database, which is slow, so a copy of the result is kept with the environment."""
    programs, port = environment("label-studio", "label-studio==1.23.2"), free_port()
    migrated = programs.parent / "migrated"
    if migrated.exists():
        shutil.copytree(migrated, folder / "data")
    command = [programs / "label-studio", "start", "--no-browser", "--internal-host", "127.0.0.1", "-p", str(port)]
    command += ["--data-dir", folder / "data", "--username", USER, "--password", PASSWORD, "--user-token", TOKEN]
    with running([*command, "--enable-legacy-api-token"], folder, [port], NO_CALLS_HOME):
        if not migrated.exists():
            shutil.copytree(folder / "data", migrated.with_suffix(".tmp"), dirs_exist_ok=True).rename(migrated)
        yield LabelStudio(f"http://127.0.0.1:{port}")
