"""A check of TIFF's LZW data before imagecodecs decodes it."""

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel

_CLEAR, _END = 256, 257


@kernel
def is_safe(data: Array) -> bool:
    """Whether the bytes start by clearing the table, and no code refers to the table while it is empty.

    imagecodecs reports other damage, but follows such a code and crashes the process.
    """
    bits, have, since_clear = 0, 0, -1
    for byte in data:
        bits, have = (bits << 8 | int(byte)) & 0xFFFFFF, have + 8
        width = 9 + int(since_clear >= 254) + int(since_clear >= 766) + int(since_clear >= 1790)
        if have < width:
            continue
        have -= width
        code = bits >> have & (1 << width) - 1
        if code == _CLEAR:
            since_clear = 0
        elif since_clear < 0 or (since_clear == 0 and code > _END):
            return False
        elif code == _END:
            break
        else:
            since_clear += 1
    return True
