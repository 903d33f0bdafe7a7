"""A repository of apps that share one kustomize base or one Helm chart, and a view of them in the cluster."""
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RIG = Path(__file__).resolve().parents[2] / "tests/rig/rig"
NAMESPACE = "fleet"


def run(*words: object, stdin: str | None = None, cwd: Path | None = None) -> str:
    command = [str(word) for word in words]
    return subprocess.run(command, input=stdin, cwd=cwd, text=True, check=True, stdout=subprocess.PIPE).stdout


def manifest(api: str, kind: str, name: str, labels: dict | None = None, **body: object) -> dict:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **body}


def enter_own_network() -> None:
    """Starts this script again in a new network namespace. Argo CD's controller binds a port to every address."""
    if "FLEET_IS_ISOLATED" not in os.environ:
        os.environ["FLEET_IS_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-B", *sys.argv])
    run("ip", "link", "set", "lo", "up")
    os.environ.setdefault("RIG_PREFIX", str(Path(os.environ["RIG_DIR"]) / "env"))


@contextmanager
def new_services(folder: Path, *services: str) -> Iterator[None]:
    """Starts services of the rig with no data, and puts their addresses in the environment."""
    # Gitea runs as another user, who must be able to reach its folder.
    folder.chmod(0o755)
    os.environ.update(RIG_DIR=str(folder / "rig"), RIG_AUDIT="0")
    try:
        for service in services:
            run(RIG, "up", service)
        variables = run("bash", "-c", 'eval "$("$0" env)"; env -0', RIG)
        os.environ.update(pair.split("=", 1) for pair in variables.split("\0") if pair)
        run("kubectl", "create", "namespace", NAMESPACE)
        yield
    finally:
        run(RIG, "down")


class Fleet:
    """Every app is four objects. `kind` is "kustomize" or "helm"."""

    def __init__(self, folder: Path, kind: str, size: int) -> None:
        self.folder = folder
        self.kind = kind
        self.apps = [f"app{number}" for number in range(size)]
        run("git", "init", "-q", "-b", "main", folder)
        for app in self.apps:
            self.write_app(app, replicas=1)
            self.write_environment(app)
        self.write_shared(image="web:1", setting="one")

    def path(self, app: str) -> str:
        return "chart" if self.kind == "helm" else f"overlays/{app}"

    def write(self, name: str, *documents: dict) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "\n---\n".join(json.dumps(document, indent=1) for document in documents)
        # The count must be a number, and a leading comment keeps the tools from reading the file as JSON.
        text = re.sub(r'"(\{\{ \.Values\.replicas \}\})"', r"\1", text)
        path.write_text(f"# yaml\n{text}\n")

    def write_environment(self, app: str) -> None:
        options: dict = {"namespace": NAMESPACE, "wait": False}
        if self.kind == "helm":
            options["helm"] = {"releaseName": app, "valuesFiles": [f"{app}.yaml"]}
        resource = {
            "name": "app",
            "provider": "kubernetes",
            "providerOptions": {"kubernetes": options},
            "repositoryOptions": {"directoryPath": self.path(app)},
        }
        self.write(f"envs/{app}.yaml", manifest("trueup/v1", "Environment", app, spec={"resources": [resource]}))

    def write_app(self, app: str, replicas: int) -> None:
        if self.kind == "helm":
            self.write(f"chart/{app}.yaml", {"replicas": replicas})
        else:
            overlay = {"resources": ["../../base"], "namePrefix": f"{app}-", "replicas": [{"name": "web", "count": replicas}]}
            self.write(f"overlays/{app}/kustomization.yaml", overlay)

    def write_shared(self, image: str, setting: str) -> None:
        """A new setting renames each app's ConfigMap, so the old one is pruned."""
        is_chart = self.kind == "helm"
        name = "{{ .Release.Name }}-web" if is_chart else "web"
        config = f"{name}-{setting}" if is_chart else "config"
        container = {"name": "web", "image": image, "envFrom": [{"configMapRef": {"name": config}}]}
        deployment = {
            "replicas": "{{ .Values.replicas }}" if is_chart else 1,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}},
        }
        objects = [
            manifest("apps/v1", "Deployment", name, spec=deployment),
            manifest("v1", "ServiceAccount", name),
            manifest("v1", "Service", name, spec={"clusterIP": "None", "ports": [{"port": 80}]}),
        ]
        if is_chart:
            self.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "web", "version": "1.0.0"})
            self.write("chart/templates/all.yaml", *objects, manifest("v1", "ConfigMap", config, data={"setting": setting}))
        else:
            generator = {"name": "config", "literals": [f"setting={setting}"]}
            self.write("base/all.yaml", *objects)
            self.write("base/kustomization.yaml", {"resources": ["all.yaml"], "configMapGenerator": [generator]})

    def git(self, *words: str) -> str:
        return run("git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", *words, cwd=self.folder)

    def commit(self) -> None:
        self.git("add", "-A")
        self.git("commit", "-qm", "change")


class Watch:
    """Keeps one field of every object of a kind up to date."""

    def __init__(self, kind: str, field: str) -> None:
        self.values: dict[str, str] = {}
        output = 'jsonpath={.type} {.object.metadata.name} ' + field + '{"\\n"}'
        command = ["kubectl", "-n", NAMESPACE, "get", kind, "--watch", "--output-watch-events", "-o", output]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        threading.Thread(target=self.follow, daemon=True).start()

    def follow(self) -> None:
        for line in self.process.stdout:
            event, name, value = line.rstrip("\n").split(" ", 2)
            if event == "DELETED":
                self.values.pop(name, None)
            else:
                self.values[name] = value

    def count(self, text: str) -> int:
        return sum(text in value for value in list(self.values.values()))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
