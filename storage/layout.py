"""Where a store keeps its files."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Final

JOURNAL_SUFFIX: Final = ".journal"
KEY_BYTES: Final = 32
DEMO_STORE: Final = Path(".turnscope-demo")


def store_folder(folder: str | Path | None = None) -> Path:
    """The given folder, else `$TURNSCOPE_STORE`, else `./.turnscope`."""
    return Path(folder or os.environ.get("TURNSCOPE_STORE") or ".turnscope").expanduser()


class Layout:
    def __init__(self, folder: Path, database: str = "traces.duckdb") -> None:
        # Absolute, so that a handler which changes directory does not move the store. If the
        # working directory was deleted, the first use of a file fails and reports that.
        with contextlib.suppress(FileNotFoundError):
            folder = folder.absolute()
        self.folder = folder
        self.database = self.folder / database
        self.wal = self.folder / f"{database}.wal"
        self.draft = self.folder / "traces.draft"
        self.lock = self.folder / "traces.lock"
        self.journals = self.folder / "journals"
        self.damaged = self.folder / "damaged"
        self.failures = self.folder / "failures"
        self.exports = self.folder / "exports"
        self.once = self.folder / "once"
        self.imported_files = self.folder / "imported-files.json"
        self.key = self.folder / "redaction.key"

    def exists(self) -> bool:
        return self.database.is_file() or self.journals.is_dir()

    def writable(self) -> bool:
        paths = (self.folder, self.journals, self.database)
        return all(os.access(path, os.W_OK) for path in paths if path.exists())

    def create(self) -> None:
        """Make what is missing, private to its owner and ignored by git."""
        for folder in (self.folder, self.journals, self.failures):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        self.lock.touch(0o600)
        ignore = self.folder / ".gitignore"
        if not ignore.exists():
            # A folder that also holds the user's files must not hide them from git.
            ours = (self.database, self.wal, self.lock, self.journals, self.damaged, self.failures)
            ours += (self.exports, self.once, self.imported_files, self.draft, self.key, ignore)
            names = [path.name for path in ours]
            shared = any(p.name not in names and p.suffix != ".tmp" for p in self.folder.iterdir())
            ignore.write_text("".join(f"/{name}\n" for name in names) if shared else "*\n")

    def hand_to_owner(self, path: Path) -> None:
        """Looking at a service's store with `sudo` must not lock the service out of it."""
        if sys.platform != "win32" and os.geteuid() == 0:
            folder = self.folder.stat()
            with contextlib.suppress(OSError):
                os.chown(path, folder.st_uid, folder.st_gid)

    def redaction_key(self) -> bytes:
        """The key of this store's redaction tokens. Racing processes all get the same one."""
        if not self.key.exists():
            descriptor, draft = tempfile.mkstemp(".tmp", dir=self.folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(os.urandom(KEY_BYTES))
                with contextlib.suppress(FileExistsError):
                    os.link(draft, self.key)
            finally:
                Path(draft).unlink()
        return self.key.read_bytes()[:KEY_BYTES]

    def segments(self) -> list[Path]:
        """The journal's files, oldest first."""
        return sorted(self.journals.glob(f"*{JOURNAL_SUFFIX}"))
