"""Runs the command under test, which the environment variable PPL names."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PPL = os.path.abspath(os.environ.get("PPL", ROOT / "build/bin/ppl"))
SANITIZED = bool(re.search(r"/[at]san/", PPL))
# Only keeps a hang from stopping the other tests. A sanitizer makes a search 15 times as slow.
PATIENCE_SECONDS = 1000 if SANITIZED else 200
NO_GPU = "this run is on the CPU"  # The warning for a program whose cluster has GPUs.


def ppl(*arguments, cwd=None):
    """The finished process."""
    command = [PPL, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, timeout=PATIENCE_SECONDS
    )


class Scratch(unittest.TestCase):
    """A test that runs ppl in a folder of its own."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="ppl-test-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def succeeds(self, *arguments, warning=None):
        """Standard output. Standard error has nothing but the one warning that is named."""
        result = ppl(*arguments, cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        expected = f"warning: .*{re.escape(warning)}.*\n([ \\d].*\n)*" if warning else ""
        self.assertRegex(result.stderr, rf"\A{expected}\Z")
        return result.stdout

    def fails(self, *arguments, status=1):
        """Standard error."""
        result = ppl(*arguments, cwd=self.folder)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertNotIn("internal error", result.stderr)
        return result.stderr

    def plan(self, *arguments):
        return json.loads(self.succeeds("plan", "--json", *arguments))

    def train(self, *arguments, warning=None):
        """The lines of the log."""
        self.succeeds("run", "--log", "log.jsonl", *arguments, warning=warning)
        return [json.loads(line) for line in (self.folder / "log.jsonl").read_text().splitlines()]
