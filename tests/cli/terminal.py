"""Runs ppl in a pseudo-terminal, as a person would."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
import time

from harness import PPL

UP, LEFT, TAB, CTRL_A, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\t", "\x01", "\x03", "\x04"
CTRL_R, CTRL_U = "\x12", "\x15"


def plain(text):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z@]|\r", "", text)


class Terminal:
    def __init__(self, folder, *arguments, columns=100, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        environment |= {"TERM": "xterm", "LC_ALL": "C", "HOME": str(folder), **variables}
        environment["XDG_STATE_HOME"] = str(folder / "state")
        self.unread = b""
        self.pid, self.descriptor = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
            os.chdir(folder)
            os.execve(PPL, [PPL, *arguments], environment)

    def resize(self, columns):
        fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def read_until(self, text):
        """What comes before it. The time limit only keeps a hang from stopping the other tests."""
        deadline = time.monotonic() + 100
        while text.encode() not in self.unread:
            if not select.select([self.descriptor], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise AssertionError(f"no {text!r} in {self.unread!r}")
            try:
                self.unread += os.read(self.descriptor, 65536)
            except OSError as error:
                raise AssertionError(f"it ended with no {text!r} in {self.unread!r}") from error
        before, self.unread = self.unread.split(text.encode(), 1)
        return before.decode()

    def ask(self, keys):
        """Types a line at the prompt, and returns the answer."""
        self.type(keys + "\r")
        self.read_until("\n")
        return self.read_until("ppl> ").replace("\r", "")

    def cpu_seconds(self):
        with open(f"/proc/{self.pid}/stat") as status:
            fields = status.read().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait(self):
        """The exit status."""
        pid, self.pid = self.pid, 0
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def close(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            self.wait()
        os.close(self.descriptor)
