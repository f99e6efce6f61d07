"""How often the default rules mask something in ordinary source code: the standard library and installed packages.

Run it as `python -m benchmarks.false_alarms [FOLDER...]` to read every find.
"""

import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from otel_runtree.pipeline.privacy.secrets import find_secrets

SUFFIXES = {".py", ".js", ".ts", ".go", ".rs", ".java", ".c", ".h", ".sh", ".yaml", ".yml", ".toml", ".cfg", ".md"}
# Tests are full of made-up credentials, which are rightly masked.
SKIPPED_FOLDERS = {"test", "tests", "testdata", "site-packages"}


def source_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_test = path.stem.endswith("_test") or not SKIPPED_FOLDERS.isdisjoint(path.relative_to(folder).parts)
        if path.suffix in SUFFIXES and not is_test and path.is_file():
            yield path


def main(folders: list[str]) -> None:
    lines = characters = finds = seconds = 0
    for path in (path for folder in folders for path in source_files(Path(folder))):
        text = path.read_text("utf-8", "replace")
        started = time.process_time()
        found = {find.start: find for find in find_secrets(text)}
        seconds += time.process_time() - started
        lines, characters, finds = lines + text.count("\n"), characters + len(text), finds + len(found)
        for start, end, kind in found.values():
            before = text[max(0, start - 40) : start].rpartition("\n")[2].lstrip()
            after = text[end : end + 20].partition("\n")[0]
            print(f"{path.name}: {kind}: {before}«{text[start:end][:50]!r}»{after}")
    rate, speed = finds * 1e6 / lines, characters / seconds / 1e6
    print(f"{finds} finds in {lines:,} lines: {rate:.1f} in a million, at {speed:.0f} MB/s")


if __name__ == "__main__":
    main(sys.argv[1:] or [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")])
