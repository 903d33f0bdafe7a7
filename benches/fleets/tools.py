"""The three ways to bring a cluster to a fleet's commit: trueup, Argo CD, and a baseline of the bare operations."""
import http.client
import json
import os
import re
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import NAMESPACE, Fleet, manifest, run

ARGO_STARTUP_SECONDS = 8


def create(*objects: dict) -> None:
    run("kubectl", "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


class Tool:
    def __init__(self, home: Path, fleet: Fleet) -> None:
        self.home = home
        self.fleet = fleet
        self.processes: list[subprocess.Popen] = []

    def prepare(self) -> None:
        """Does whatever is not part of the first sync."""

    def start(self) -> None:
        raise NotImplementedError

    def notify(self, apps: list[str]) -> None:
        """Tells the tool which apps a new commit touches."""

    def spawn(self, *words: object, **variables: str) -> None:
        with open(self.home / "log", "ab") as log:
            command = [str(word) for word in words]
            self.processes.append(
                subprocess.Popen(command, env={**os.environ, **variables}, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def mebibytes(self) -> float:
        """Returns the proportional set size, in which a page that two processes share counts once."""
        rollups = [Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in self.processes]
        return sum(int(re.search(r"^Pss:\s+(\d+)", text, re.M)[1]) for text in rollups) / 1024

    def cpu_seconds(self) -> float:
        """Returns the processor time of the tool and of every program that it has run."""
        stats = [Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split() for process in self.processes]
        return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


class Trueup(Tool):
    def start(self) -> None:
        self.spawn(os.environ["TRUEUP"], "serve", "--repo", self.fleet.folder, "--state", self.home / "state")


class Argo(Tool):
    def prepare(self) -> None:
        create(*map(self.definition, ["Application", "AppProject", "ApplicationSet"]))
        run("kubectl", "wait", "--for", "condition=established", "crd", "--all")
        labels = {"app.kubernetes.io/part-of": "argocd"}
        everything = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
        create(
            manifest("v1", "ConfigMap", "argocd-cm", labels),
            manifest("v1", "Secret", "argocd-secret", labels, stringData={"server.secretkey": os.urandom(16).hex()}),
            manifest("argoproj.io/v1alpha1", "AppProject", "default", spec=everything),
        )
        folders = ["HOME", "TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH"]
        variables = {
            "ARGOCD_FAKE_IN_CLUSTER": "true",
            "ARGOCD_GPG_ENABLED": "false",
            "ARGOCD_K8S_CLIENT_QPS": "500",
            "ARGOCD_ASK_PASS_SOCK": str(self.home / "ask.sock"),
            **{name: str(self.home) for name in folders},
        }
        programs = Path(os.environ["ARGO_PREFIX"]) / "bin"
        argocd = [programs / "argocd", "--redis", "127.0.0.1:6379"]
        self.spawn(programs / "redis-server", "--bind", "127.0.0.1", "--save", "")
        self.spawn(*argocd, "--address", "127.0.0.1", "--disable-tls", ARGOCD_BINARY_NAME="argocd-repo-server", **variables)
        controller = ["-n", "default", "--repo-server", "127.0.0.1:8081", "--repo-server-plaintext"]
        self.spawn(*argocd, *controller, ARGOCD_BINARY_NAME="argocd-application-controller", **variables)
        time.sleep(ARGO_STARTUP_SECONDS)

    @staticmethod
    def definition(kind: str) -> dict:
        plural = kind.lower() + "s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.argoproj.io", spec=spec)

    def application(self, app: str) -> dict:
        source: dict = {"repoURL": f"file://{self.fleet.folder}", "path": self.fleet.path(app), "targetRevision": "main"}
        if self.fleet.kind == "helm":
            source["helm"] = {"valueFiles": [f"{app}.yaml"]}
        spec = {
            "project": "default",
            "source": source,
            "syncPolicy": {"automated": {"prune": True, "selfHeal": True}},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": NAMESPACE},
        }
        return manifest("argoproj.io/v1alpha1", "Application", app, spec=spec)

    def start(self) -> None:
        create(*map(self.application, self.fleet.apps))

    def notify(self, apps: list[str]) -> None:
        run("kubectl", "annotate", "applications", *apps, "--overwrite", "argocd.argoproj.io/refresh=normal")


class Baseline(Tool):
    """Runs `kustomize build` or `helm template` once for each app, and sends only the writes for what has changed."""

    def prepare(self) -> None:
        self.applied: dict[str, dict[str, str]] = {app: {} for app in self.fleet.apps}
        self.per_thread = threading.local()
        self.pool = ThreadPoolExecutor(2 * os.cpu_count())
        self.context = ssl.create_default_context(cafile=os.environ["RIG_KUBE_CA"])
        self.token = Path(os.environ["RIG_KUBE_CA"]).with_name("tokens.csv").read_text().split(",")[0]
        self.program_seconds = 0.0

    def start(self) -> None:
        self.notify(self.fleet.apps)

    def notify(self, apps: list[str]) -> None:
        before = os.times()
        list(self.pool.map(self.sync, apps))
        after = os.times()
        self.program_seconds += after.children_user + after.children_system - before.children_user - before.children_system

    def cpu_seconds(self) -> float:
        """Only the programs count, since this script's own time is not part of the least that the work takes."""
        return self.program_seconds

    def sync(self, app: str) -> None:
        if self.fleet.kind == "helm":
            text = run("helm", "template", app, "chart", "-f", f"chart/{app}.yaml", cwd=self.fleet.folder)
        else:
            text = run("kustomize", "build", self.fleet.path(app), cwd=self.fleet.folder)
        wanted = {self.url_of(document): document for document in text.split("---\n") if document}
        for url, document in wanted.items():
            if self.applied[app].get(url) != document:
                self.send("PATCH", f"{url}?fieldManager=baseline", document)
        for url in self.applied[app].keys() - wanted.keys():
            self.send("DELETE", url, None)
        self.applied[app] = wanted

    @staticmethod
    def url_of(document: str) -> str:
        kind = re.search(r'^ ?"?kind"?: "?(\w+)', document, re.M)[1]
        name = re.search(r'^  "?name"?: "?([\w-]+)', document, re.M)[1]
        group = "apis/apps" if kind == "Deployment" else "api"
        return f"/{group}/v1/namespaces/{NAMESPACE}/{kind.lower()}s/{name}"

    def send(self, method: str, url: str, body: str | None) -> None:
        if not hasattr(self.per_thread, "connection"):
            address = os.environ["RIG_KUBE_URL"].removeprefix("https://")
            self.per_thread.connection = http.client.HTTPSConnection(address, context=self.context)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/apply-patch+yaml"}
        self.per_thread.connection.request(method, url, body, headers)
        answer = self.per_thread.connection.getresponse()
        text = answer.read()
        assert answer.status <= 202, f"{method} {url}: {text[:200]!r}"
