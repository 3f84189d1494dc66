"""The `ppl` command."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these, which the command would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # The ncurses in a portable wheel would look only where it was built.
    os.environ.setdefault("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo")
    os.execv(Path(__file__).parent / "bin/ppl", ["ppl", *sys.argv[1:]])


if __name__ == "__main__":
    main()
