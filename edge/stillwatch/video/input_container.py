"""Opening of third-party files and streams, regardless of the encoding of their metadata."""

from typing import Any

import av
from av.container import InputContainer

# A recorder may write its title in Latin-1. PyAV 19 accepts that, but JetPack's Python 3.10 is limited to PyAV 17.
LENIENT_METADATA_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


def open_input(source: str, **arguments: Any) -> InputContainer:
    """Open the file or URL `source` for reading. `arguments` are passed to `av.open`."""
    container: InputContainer = av.open(source, "r", **LENIENT_METADATA_OPTIONS, **arguments)
    return container
