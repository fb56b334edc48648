"""Opens files for pyarrow so that the process can always exit cleanly.

pyarrow's threads may release their source after the read has returned. If Python owns that source
(an open file, BytesIO, bytes, or the handle that `pandas.read_parquet` makes from a path), the
release needs the interpreter, and aborts the process when that is already shutting down. So
pyarrow gets only files and memory of its own.
"""

from pathlib import Path

import pyarrow as pa


def open_native_file(path: Path) -> pa.NativeFile:
    path.open("rb").close()  # Python's errors carry the file's name; pyarrow's do not
    return pa.OSFile(str(path))
