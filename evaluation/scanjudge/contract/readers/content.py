"""A reader for any other sort of file, such as landmarks in JSON: a function makes the value from its bytes."""

from collections.abc import Callable

from pydantic import Field

from scanjudge.contract.reader import Expected, Files, Read, Reader, plugin_reading
from scanjudge.core.errors import BadFileError


class Content(Reader[object]):
    """`parse` raises `ValueError` to refuse a file. `nothing` is the prediction that stands in for a failed case.

    A manifest brings no code, so it stores neither of them, and `check` has the names and sizes only.
    """

    parse: Callable[[bytes], object] = Field(bytes, exclude=True)
    nothing: object = Field(None, exclude=True)
    max_bytes: int = 1 << 31

    def inspect(self, files: Files, expected: Expected) -> None:
        if not 0 < files[0].size <= self.max_bytes:
            raise BadFileError("file is empty or too large", f"{files[0].size} bytes, at most {self.max_bytes}")

    def read(self, files: Files, expected: Expected) -> Read[object]:
        data = files[0].read_bytes(self.max_bytes)
        with plugin_reading(expected.case, f"{self.parse.__name__}()"):
            return Read(self.parse(data))

    @property
    def has_empty(self) -> bool:
        return self.nothing is not None or type(self).empty is not Content.empty

    def empty(self, expected: Expected) -> object:
        return self.nothing
