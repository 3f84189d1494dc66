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
    # A portable wheel describes the terminals for its own ncurses.
    if (terminals := Path(__file__).parent / "terminfo").exists():
        os.environ["TERMINFO"] = str(terminals)
    os.execv(Path(__file__).parent / "bin/ppl", ["ppl", *sys.argv[1:]])


if __name__ == "__main__":
    main()
