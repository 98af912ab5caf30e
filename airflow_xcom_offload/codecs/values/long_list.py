"""One item of a stored list, without the rest."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import msgspec

from airflow_xcom_offload.codecs.contract import Buffer
from airflow_xcom_offload.codecs.values import tags
from airflow_xcom_offload.codecs.values.decoder import Decoder, decode_chain, decode_number

_decode_shallow = msgspec.msgpack.Decoder(list[msgspec.Raw] | msgspec.msgpack.Ext).decode
_decode_extension = msgspec.msgpack.Decoder(msgspec.msgpack.Ext).decode


def item_reader(root: Buffer, decoder: Decoder) -> tuple[int, Callable[[int], Any]] | None:
    """Return the length of the list in ``root`` and a function that decodes one item; None if it is not a list."""
    try:
        shallow = _decode_shallow(root)
    except msgspec.ValidationError:
        return None
    if isinstance(shallow, list):
        return len(shallow), lambda position: decoder.decode(shallow[position])
    if shallow.code != tags.CHAIN:
        return None
    lengths, segments = decode_chain(shallow.data)
    starts = [0, *accumulate(lengths)]

    def item(position: int) -> Any:
        number = bisect_right(starts, position) - 1
        frame = decoder.inlet.frame(decode_number(_decode_extension(segments[number]).data))
        items = _decode_shallow(frame)
        # Only the item is decoded, since its neighbours may refer to frames and parts of their own.
        if isinstance(items, list):
            return decoder.decode(items[position - starts[number]])
        return decoder.decode(frame)[position - starts[number]]

    return starts[-1], item
