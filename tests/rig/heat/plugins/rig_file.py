"""Rig::File: a resource that a test can look at, break and hold up. Stock Heat has none that works without a cloud."""

from pathlib import Path

from heat.engine import attributes, properties, resource


class File(resource.Resource):
    """Each operation is added to PATH.log, and lasts while PATH.hold exists. Content that starts with `fail` fails."""

    properties_schema = {
        "path": properties.Schema(properties.Schema.STRING, required=True),
        "content": properties.Schema(properties.Schema.STRING, default="", update_allowed=True),
    }
    attributes_schema = {"content": attributes.Schema("What the file was given.")}

    def _file(self, suffix: str = "") -> Path:
        return Path(self.properties["path"] + suffix)

    def _write(self, operation: str, content: str) -> None:
        with self._file(".log").open("a") as log:
            log.write(operation + "\n")
        if content.startswith("fail"):
            raise ValueError(f"cannot write {content}")
        self._file().write_text(content)
        self.data_set("content", content)
        self.resource_id_set(self.uuid)
        self._file(".owner").write_text(self.uuid)

    def handle_create(self) -> None:
        self._write("create", self.properties["content"])

    def handle_update(self, definition: object, changed: object, changed_properties: dict) -> None:
        if "content" in changed_properties:
            self._write("update", changed_properties["content"] or "")

    def handle_check(self) -> None:
        if not self._file().exists():
            raise ValueError("the file has gone")

    def handle_delete(self) -> None:
        # A replacement at the same path is made before this one goes.
        if self.resource_id and self._file(".owner").read_text() == self.resource_id:
            with self._file(".log").open("a") as log:
                log.write("delete\n")
            self._file().unlink(missing_ok=True)

    def check_create_complete(self, _: object) -> bool:
        return not self._file(".hold").exists()

    check_update_complete = check_delete_complete = check_create_complete

    def _resolve_attribute(self, name: str) -> str | None:
        return self.data().get(name)


def resource_mapping() -> dict[str, type]:
    return {"Rig::File": File}
