"""Keeps the configs, programs and commands of today's user docs, which `tests/test_docs.py` then runs for good.

python -m tests.released_docs.record RELEASE
"""

import hashlib
import json
import re
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ROOT = FOLDER.parent.parent
FOR_DEVELOPERS = {"architecture.md", "benchmarks.md", "testing.md"}
BLOCK = re.compile(r"^```(?:python|yaml|sh)\n.*?^```\n", re.DOTALL | re.MULTILINE)


def checksum(release):
    """Of a release's one page, or its folder of pages."""
    pages = sorted(release.rglob("*.md")) or [release]
    return hashlib.sha256(b"".join(page.read_bytes() for page in pages)).hexdigest()[:16]


def record(release):
    for page in release.rglob("*.md"):
        page.unlink()
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        if page.name not in FOR_DEVELOPERS and (blocks := BLOCK.findall(page.read_text())):
            kept = release / page.relative_to(ROOT)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text("\n".join(blocks))
    listing = FOLDER / "checksums.json"
    listing.write_text(json.dumps(json.loads(listing.read_text()) | {release.name: checksum(release)}, indent=2) + "\n")


if __name__ == "__main__":
    record(FOLDER / sys.argv[1])
