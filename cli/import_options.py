"""The options with which `import`, `pull` and `serve` are told about the tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final

from cyclopts import Group, Parameter

from ..integrations.importers import Importer
from ..integrations.settings import load_settings, settings_file
from ..storage import Store
from .change_options import ChangeOptions
from .options import UsageError


@Parameter(name="*", group=Group("Tools"))
@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What no trace says about the tools. They add to [tool.turnscope] in pyproject.toml.

    Parameters
    ----------
    mode
        TOOL=read, TOOL=write or TOOL=exclusive. May be repeated.
    app
        Take the tools' options from this MODULE:ATTRIBUTE, an Executor or a list of tools.
    """

    mode: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None
    app: str | None = None

    def importer(
        self, store: Path | None, sources: Sequence[Path] = (), **callbacks: Any
    ) -> Importer:
        """The store is made only once the options have proved good."""
        tools = self.resolved(sources)
        return Importer(Store.create(store), **tools, **callbacks)

    def resolved(self, sources: Sequence[Path] = ()) -> dict[str, Any]:
        """As the arguments `modes`, `app` and `settings`, which `Importer` and `Receiver` take."""
        file = settings_file()
        settings = load_settings(file)
        if file and settings.app and self.app is None:
            _refuse_code_from(sources, file, settings.app)
        given = ChangeOptions(mode=self.mode, app=self.app).to_changes()
        return {"modes": given.modes, "app": given.app, "settings": settings}


NO_IMPORT_OPTIONS: Final = ImportOptions()


def _refuse_code_from(sources: Sequence[Path], settings: Path, app: str) -> None:
    """Importing a folder must never run code that the folder itself names."""
    for source in sources:
        if settings.resolve().is_relative_to(source.resolve()):
            raise UsageError(
                f"{settings} is among the files to import, so its app is not run; "
                f"if you trust it, pass --app {app}"
            )
