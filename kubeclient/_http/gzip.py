"""The body of an answer that was asked for with gzip."""

import zlib

import urllib3

from kubeclient._errors import TransportError

_GZIP = 16 + zlib.MAX_WBITS
_LARGEST_FIRST_BUFFER = 64 * 1024 * 1024


def body_of(response: urllib3.BaseHTTPResponse) -> bytes:
    """Inflates into one buffer of the size that gzip's trailer gives.

    urllib3 would grow a list of buffers and join them, which takes a tenth of a list's CPU and
    leaves holes in the heap.
    """
    data = response.data
    if response.decode_content or response.headers.get("Content-Encoding") != "gzip":
        return data
    size = int.from_bytes(data[-4:], "little")
    try:
        return zlib.decompress(data, _GZIP, min(size, _LARGEST_FIRST_BUFFER))
    except zlib.error as error:
        raise TransportError(f"the answer's gzip is garbled: {error}") from None
