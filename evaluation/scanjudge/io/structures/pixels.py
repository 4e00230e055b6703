"""The frames of a DICOM file, decoded one at a time into no more memory than the header declares."""

import struct
from collections.abc import Callable

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io import streams
from scanjudge.io.header import too_much_data
from scanjudge.io.structures.datasets import integer, invalid

Frames = Callable[[int], Array]  # by number from 0, as (row, column)
_UNCOMPRESSED = (None, *uid.UncompressedTransferSyntaxes)
_JPEG_END, _JPEG2000_START = b"\xff\xd9", b"\xff\x4f\xff\x51"
# imagecodecs, unlike pydicom's decoders, takes an array to fill, and refuses a frame of another size.
_CODECS = {
    uid.RLELossless: "dicomrle",
    uid.JPEGLossless: "jpeg8",
    uid.JPEGLosslessSV1: "jpeg8",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEG2000Lossless: "jpeg2k",
    uid.HTJ2KLossless: "jpeg2k",
    uid.HTJ2KLosslessRPCL: "jpeg2k",
}


def frames_of(dataset: Dataset, how_many: int, shape: tuple[int, int]) -> Frames:
    bits = integer(dataset, "BitsAllocated")
    if bits not in (1, 8, 16) or dataset.get("SamplesPerPixel", 1) != 1 or not dataset.get("PixelData"):
        raise invalid("it should have pixels of one value, with 1, 8 or 16 bits")
    dtype = np.dtype("<u2" if bits == 16 else "u1")
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax in _CODECS:
        return _compressed(
            list(generate_frames(dataset.PixelData, number_of_frames=how_many)), how_many, syntax, shape, dtype
        )
    if syntax not in _UNCOMPRESSED:
        fix = "Export it uncompressed, or with RLE or a lossless JPEG."
        raise BadFileError("the SEG's compression is unknown or can change its values", fix=fix)

    data = np.frombuffer(dataset.PixelData, np.uint8)
    if syntax == uid.ExplicitVRBigEndian and dataset["PixelData"].VR == "OW":
        data = data.view(np.uint16).byteswap().view(np.uint8)
    size = shape[0] * shape[1]
    expected = (how_many * size * bits + 7) // 8
    if data.size < expected:
        raise streams.truncated(f"expected {expected} bytes of pixels, found {data.size}")
    if data.size > expected + 1:
        raise too_much_data(expected)

    def frame(number: int) -> Array:
        first_byte, skipped_bits = divmod(number * size * bits, 8)  # frames of bits do not start on a byte
        stored = data[first_byte : first_byte + (skipped_bits + size * bits + 7) // 8]
        values = np.unpackbits(stored, bitorder="little") if bits == 1 else stored.view(dtype)
        return values[skipped_bits : skipped_bits + size].reshape(shape)

    return frame


def _compressed(stored: list[bytes], how_many: int, syntax: uid.UID, shape: tuple[int, int], dtype: np.dtype) -> Frames:
    import imagecodecs

    if len(stored) != how_many:
        raise invalid(f"it declares {how_many} frames and holds {len(stored)}")
    decode = getattr(imagecodecs, f"{_CODECS[syntax]}_decode")

    def frame(number: int) -> Array:
        values = np.zeros(shape, dtype)
        with streams.refusing(invalid("a frame does not decode")):
            if syntax == uid.RLELossless:
                return np.frombuffer(decode(stored[number], dtype, out=values.nbytes), dtype).reshape(shape)
            _check_jpeg(stored[number], syntax, shape)
            decode(stored[number], out=values)
        return values

    return frame


def _check_jpeg(data: bytes, syntax: uid.UID, shape: tuple[int, int]) -> None:
    """Without its end mark JPEG-LS takes seconds to fail. JPEG 2000 is decoded before its size is compared."""
    if _JPEG_END not in data[-16:]:
        raise invalid("a frame breaks off")
    if syntax in uid.JPEG2000TransferSyntaxes:
        columns, rows, *_, components = struct.unpack_from(">8IH", data, data.index(_JPEG2000_START) + 8)
        if (rows, columns, components) != (*shape, 1):
            raise invalid("a frame does not decode to the declared size")
