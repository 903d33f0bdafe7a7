#!/usr/bin/env python3
"""Measures trueup beside Argo CD and a baseline, or beside itself on a fleet ten times as large. Use benches/run.

    compare.py argo kustomize|helm APPS [ROUNDS]
    compare.py scale kustomize|helm APPS

Each tool gets a new API server. A step ends when a watch has seen the cluster reach the commit.
"""
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from fleet import Fleet, Watch, enter_own_network, new_services
from tools import Argo, Baseline, Tool, Trueup

MAX_STEP_SECONDS = 900

Figures = dict[str, float]


def time_step(tool: Tool, action: Callable[[], None], is_done: Callable[[], bool]) -> float:
    """Returns the seconds from the action until it has had its effect. It returns only once the tool is idle again."""
    started = time.monotonic()
    action()
    while not is_done():
        assert time.monotonic() < started + MAX_STEP_SECONDS, (tool.home / "log").read_text()[-2000:]
        time.sleep(0.005)
    seconds = time.monotonic() - started
    while True:
        before = tool.cpu_seconds()
        time.sleep(2)
        if tool.cpu_seconds() - before < 0.1:
            return seconds


def measure_steps(tool: Tool, workloads: Watch, settings: Watch) -> Figures:
    fleet = tool.fleet
    size = len(fleet.apps)

    def publish(apps: list[str], is_done: Callable[[], bool]) -> float:
        def commit_and_notify() -> None:
            fleet.commit()
            tool.notify(apps)

        return time_step(tool, commit_and_notify, is_done)

    figures = {}
    tool.prepare()
    figures["First sync, s"] = time_step(tool, tool.start, lambda: workloads.count("web:1") == settings.count("one") == size)
    fleet.write_app("app0", replicas=2)
    figures["One app changes, s"] = publish(["app0"], lambda: workloads.count("replicas=2") == 1)
    fleet.write_shared(image="web:2", setting="one")
    figures["All change, s"] = publish(fleet.apps, lambda: workloads.count("web:2") == size)
    fleet.write_shared(image="web:2", setting="two")
    figures["All change and prune, s"] = publish(fleet.apps, lambda: settings.count("two") == size and settings.count("one") == 0)
    figures["Processor time, s"] = tool.cpu_seconds()
    figures["Memory, MiB"] = tool.mebibytes()
    return figures


def measure(kind_of_tool: type[Tool], kind: str, size: int) -> Figures:
    with tempfile.TemporaryDirectory() as scratch, new_services(Path(scratch), "kube"):
        fleet = Fleet(Path(scratch) / "repo", kind, size)
        fleet.commit()
        tool = kind_of_tool(Path(scratch), fleet)
        workloads = Watch("deployments", "{.object.spec.template.spec.containers[0].image},replicas={.object.spec.replicas}")
        settings = Watch("configmaps", "{.object.data.setting}")
        try:
            figures = measure_steps(tool, workloads, settings)
        finally:
            for running in [tool, workloads, settings]:
                running.stop()
    print(f"{kind_of_tool.__name__}, {size} apps:", *(f"{figure:.2f}" for figure in figures.values()), file=sys.stderr)
    return figures


def compare_with_argo(kind: str, size: int, rounds: int) -> None:
    runs: dict[type[Tool], list[Figures]] = {Trueup: [], Argo: [], Baseline: []}
    for _ in range(rounds):
        for kind_of_tool, figures in runs.items():
            figures.append(measure(kind_of_tool, kind, size))
    print(f"{f'{size} apps, {kind}, median of {rounds}':<36}{'trueup':>9}{'Argo CD':>9}{'ratio':>7}{'baseline':>10}")
    for name in runs[Trueup][0]:
        ours, theirs, baseline = (median(figures[name] for figures in runs[tool]) for tool in runs)
        print(f"{name:<36}{ours:9.2f}{theirs:9.2f}{theirs / ours:7.1f}" + (f"{baseline:10.2f}" if baseline else ""))


def compare_sizes(kind: str, size: int) -> None:
    few, many = measure(Trueup, kind, size), measure(Trueup, kind, 10 * size)
    print(f"{kind:<36}{size:>9}{10 * size:>9}{'ratio':>7}")
    for name in few:
        print(f"{name:<36}{few[name]:9.2f}{many[name]:9.2f}{many[name] / few[name]:7.1f}")


if __name__ == "__main__":
    enter_own_network()
    match sys.argv[1:]:
        case ["argo", kind, size]:
            compare_with_argo(kind, int(size), rounds=3)
        case ["argo", kind, size, rounds]:
            compare_with_argo(kind, int(size), int(rounds))
        case ["scale", kind, size]:
            compare_sizes(kind, int(size))
        case _:
            sys.exit(__doc__)
