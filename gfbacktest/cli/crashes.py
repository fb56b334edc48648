"""One message for a process that dies where Python cannot catch it, as in a native abort."""

import contextlib
import faulthandler
import os
import re
import subprocess
import sys
from collections.abc import Iterator

from gfbacktest.errors import is_user_source

# It imports nothing until the pipe closes, so that it does not delay startup.
WATCHER_SCRIPT = (
    "import sys; dump = sys.stdin.buffer.read().decode(errors='replace'); "
    "from gfbacktest.cli.crashes import describe_crash; "
    "print(describe_crash(dump), file=sys.stderr)"
)


@contextlib.contextmanager
def report_crashes() -> Iterator[None]:
    """A second process reads faulthandler's dump, and reports if this one dies inside the block."""
    if faulthandler.is_enabled():  # the user asked for the whole dump
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-c", WATCHER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the command alone
    ) as watcher:
        assert watcher.stdin
        faulthandler.enable(watcher.stdin, all_threads=False)
        try:
            yield
        finally:
            faulthandler.disable()
            watcher.kill()


def describe_crash(dump: str) -> str:
    """Describe a faulthandler dump, which is empty after a kill or a native exit."""
    note = "Finished fits are kept."
    if not (fault := re.search(r"(?:Fatal Python error|fatal exception): (.+)", dump)):
        return f"Error: The command was killed, perhaps for lack of memory, or made to exit. {note}"
    frames = re.findall(r'File "(.+)", line (\d+)', dump)
    user_frames = [frame for frame in frames if is_user_source(frame[0])] or frames
    location = " called from {}, line {}".format(*user_frames[0]) if user_frames else ""
    return f"Error: Native code{location} crashed the process ({fault[1].strip()}). {note}"
