#!/usr/bin/env python3
"""Keeps a daemon busy with commits, prunes, hand edits and pull requests, and prints what it holds. Use benches/run.

    soak.py [MINUTES [OVERLAYS]]
"""
import itertools
import json
import os
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from fleet import NAMESPACE, Fleet, Watch, enter_own_network, new_services, run
from tools import Tool

OPEN_PULL_REQUESTS = 10
# The base changes, and every overlay prunes, once in this many rounds.
ROUNDS_PER_BASE_CHANGE = 10
MAX_STEP_SECONDS = 600

# With the default retention, the history would still be filling up at the end of the soak.
CONFIG = """
source: {{url: '{url}', token: {{env: RIG_GITEA_TOKEN}}, interval: 1s}}
forge: {{type: gitea}}
state: state
retention: {{runs: 5}}
"""


def ask_gitea(method: str, path: str, body: dict | None = None) -> dict | list:
    headers = {"Authorization": f"token {os.environ['RIG_GITEA_TOKEN']}", "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"{os.environ['RIG_GITEA_URL']}/api/v1/{path}", data, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


class Soak:
    def __init__(self, home: Path, size: int) -> None:
        self.fleet = Fleet(home / "repo", "kustomize", size)
        self.daemon = Tool(home, self.fleet)
        self.workloads = Watch("deployments", "replicas={.object.spec.replicas},")
        self.settings = Watch("configmaps", "setting={.object.data.setting},")
        self.open_pulls: list[int] = []

    def wait_until(self, holds: Callable[[], bool], pause: float = 0.05) -> None:
        deadline = time.monotonic() + MAX_STEP_SECONDS
        while not holds():
            assert time.monotonic() < deadline, (self.daemon.home / "log").read_text()[-2000:]
            time.sleep(pause)

    def push(self, branch: str) -> None:
        self.fleet.commit()
        self.fleet.git("push", "-q", "origin", f"HEAD:refs/heads/{branch}")

    def start(self) -> None:
        ask_gitea("POST", "user/repos", {"name": "fleet", "private": True, "default_branch": "main"})
        url = f"{os.environ['RIG_GITEA_URL']}/rig/fleet.git"
        self.fleet.git("remote", "add", "origin", url.replace("://", f"://rig:{os.environ['RIG_GITEA_TOKEN']}@"))
        self.push("main")
        (self.daemon.home / "trueup.yaml").write_text(CONFIG.format(url=url))
        self.daemon.spawn(os.environ["TRUEUP"], "serve", "--config", "trueup.yaml")
        self.wait_until(lambda: self.workloads.count("replicas=1,") == len(self.fleet.apps))

    def change_one_app(self, app: str, replicas: int) -> None:
        self.fleet.write_app(app, replicas)
        self.push("main")
        self.wait_until(lambda: self.workloads.values.get(f"{app}-web") == f"replicas={replicas},")

    def change_base(self, setting: str) -> None:
        self.fleet.write_shared(image="web:1", setting=setting)
        self.push("main")
        size = len(self.fleet.apps)
        self.wait_until(lambda: self.settings.count(f"setting={setting},") == len(self.settings.values) == size)

    def edit_by_hand(self, app: str) -> None:
        run("kubectl", "-n", NAMESPACE, "scale", "deployment", f"{app}-web", "--replicas=0")
        replicas = ["kubectl", "-n", NAMESPACE, "get", "deployment", f"{app}-web", "-o", "jsonpath={.spec.replicas}"]
        self.wait_until(lambda: run(*replicas) != "0", pause=0.5)

    def open_pull_request(self, app: str, branch: str) -> None:
        self.fleet.write_app(app, replicas=9999)
        self.push(branch)
        self.fleet.git("reset", "-q", "--hard", "HEAD~")
        number = ask_gitea("POST", "repos/rig/fleet/pulls", {"title": branch, "head": branch, "base": "main"})["number"]
        self.wait_until(lambda: "9999" in str(ask_gitea("GET", f"repos/rig/fleet/issues/{number}/comments")), pause=0.5)
        self.open_pulls.append(number)
        if len(self.open_pulls) > OPEN_PULL_REQUESTS:
            ask_gitea("PATCH", f"repos/rig/fleet/pulls/{self.open_pulls.pop(0)}", {"state": "closed"})

    def play_round(self, number: int) -> None:
        apps = self.fleet.apps
        half = len(apps) // 2
        self.change_one_app(apps[number % half], replicas=number + 1)
        self.edit_by_hand(apps[7 * number % len(apps)])
        self.open_pull_request(apps[half + number % half], f"change-{number}")
        if number % ROUNDS_PER_BASE_CHANGE == 0:
            self.change_base(f"round-{number}")

    def print_usage(self, minutes: float, rounds: int) -> None:
        descriptors = len(os.listdir(f"/proc/{self.daemon.processes[0].pid}/fd"))
        files = [file for file in self.daemon.home.glob("state*/**/*") if file.is_file()]
        disk = sum(file.stat().st_size for file in files if file.exists()) / 2**20
        print(f"{minutes:8.1f}{rounds:8}{self.daemon.mebibytes():13.1f}{descriptors:13}{disk:11.1f}", flush=True)


def main(minutes: int = 30, size: int = 200) -> None:
    with tempfile.TemporaryDirectory() as scratch, new_services(Path(scratch), "kube", "gitea"):
        soak = Soak(Path(scratch), size)
        try:
            soak.start()
            started = time.monotonic()
            print(" minutes  rounds  memory, MiB  descriptors  disk, MiB")
            for number in itertools.count(1):
                soak.play_round(number)
                elapsed = (time.monotonic() - started) / 60
                if number % ROUNDS_PER_BASE_CHANGE == 1:
                    soak.print_usage(elapsed, number)
                    if elapsed >= minutes:
                        break
        finally:
            for running in [soak.daemon, soak.workloads, soak.settings]:
                running.stop()


if __name__ == "__main__":
    enter_own_network()
    main(*map(int, sys.argv[1:]))
