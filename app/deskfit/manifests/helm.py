"""Maps a line of `helm template` output back to the template that wrote it."""

import os
import re
from bisect import bisect_right
from difflib import SequenceMatcher
from glob import glob
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from deskfit.manifests.text import Source

_SOURCE = re.compile(r"# Source: (\S.*?)\s*")
_SEPARATOR = re.compile(r"---(\s.*)?")
_CHART_NAME = re.compile(r"""^name:\s*["']?([^\s"'#]+)""", re.MULTILINE)
_CHART_PATTERNS = ("Chart.yaml", "*/Chart.yaml", "*/*/Chart.yaml", "*/*/*/Chart.yaml")
# Matching lines takes quadratic time.
_MOST_LINES = 1000
_MOST_BYTES = 2**20


class HelmSection(NamedTuple):
    """One YAML document of the output."""

    start: int  # the line before its first, which is the comment if it has one
    source: str | None
    lines: list[str]


class Templates:
    """Looks for the charts in and below the working folder, so that CI can annotate a file of the repository."""

    def __init__(self) -> None:
        self._sections: dict[Source, list[HelmSection]] = {}
        self._charts: dict[str, list[Path]] | None = None
        self._matched: dict[tuple[Source, int], tuple[str, list[tuple[int, int]]]] = {}

    def place(self, source: Source, line: int) -> tuple[str, int] | None:
        """The template file and line that wrote a line of the output. None if no `# Source:` comment covers it.

        If the template cannot be read, the line is counted in its output, which is exact up to its first block.
        """
        if source not in self._sections:
            self._sections[source] = _sections(source.head) if "# Source: " in source.head else []
        sections = self._sections[source]
        index = bisect_right(sections, line - 1, key=lambda section: section.start) - 1
        if index < 0 or (section := sections[index]).source is None:
            return None
        if (source, index) not in self._matched:
            self._matched[source, index] = self._match(section.source, section.lines)
        name, pairs = self._matched[source, index]
        offset = line - section.start
        if not pairs:
            return name, offset
        # What a helper or toYaml wrote belongs to the nearest line above it that the template spells out.
        return name, pairs[max(bisect_right(pairs, offset, key=lambda pair: pair[0]) - 1, 0)][1]

    def _match(self, name: str, output: list[str]) -> tuple[str, list[tuple[int, int]]]:
        """The template's path, and the pairs of a line of the output and the template's line with the same key."""
        if (path := self._find(name)) is None:
            return name, []
        written = _read(path).split("\n")
        if max(len(written), len(output)) > _MOST_LINES:
            return path.as_posix(), []
        blocks = SequenceMatcher(None, _keys(output), _keys(written), autojunk=False).get_matching_blocks()
        return path.as_posix(), [(a + step, b + step) for a, b, size in blocks for step in range(1, size + 1)]

    def _find(self, name: str) -> Path | None:
        """Finds the file of a `# Source:` name. That starts with the chart's name, which need not be its folder's."""
        parts = PurePosixPath(name).parts
        if len(parts) < 2 or ".." in parts:
            return None
        if self._charts is None:
            self._charts = _charts()
        found = [path for chart in self._charts.get(parts[0], ()) if os.path.isfile(path := chart.joinpath(*parts[1:]))]
        return found[0] if len(found) == 1 else None


def _sections(text: str) -> list[HelmSection]:
    sections = [HelmSection(0, None, [])]
    for number, line in enumerate(text.split("\n"), 1):
        if _SEPARATOR.fullmatch(line):
            sections.append(HelmSection(number, None, []))
        elif not sections[-1].lines and not sections[-1].source and (comment := _SOURCE.fullmatch(line)):
            sections[-1] = HelmSection(number, comment[1], [])
        else:
            sections[-1].lines.append(line)
    return sections


def _charts() -> dict[str, list[Path]]:
    """Finds chart folders, by chart name. Skips hidden folders, as CI often keeps the base of a change in one."""
    charts: dict[str, list[Path]] = {}
    for pattern in _CHART_PATTERNS:
        for file in glob(pattern):
            if name := _CHART_NAME.search(_read(Path(file))):
                charts.setdefault(name[1], []).append(Path(file).parent)
    return charts


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace") if path.is_file() and path.stat().st_size <= _MOST_BYTES else ""
    except OSError:
        return ""


def _keys(lines: list[str]) -> list[str]:
    """Cuts each line down to its indentation and key, which seldom differ between a template and its output."""
    return [line.partition(":")[0].rstrip() for line in lines]
