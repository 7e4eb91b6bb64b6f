"""Dates and times as text. Arrow's own conversion garbles those that are far from today, without an error."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.writing.values.kinds import Unstorable

_SECONDS_A_DAY = 86_400
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_USUAL_DAYS = 10_000_000  # To either side of 1970. Arrow holds a year in 16 bits.


def times_as_text(array: Any, coarse: Any = None) -> Any:
    """Convert dates and times to text.

    `coarse` has the same times in milliseconds, if those in `array` are nanoseconds that may have wrapped around.
    """
    kind = array.type
    if coarse and coarse.type != kind:
        nanoseconds = pa.array(_ticks(array) - _ticks(coarse) * 10**6).cast(pa.string())  # Both wrap alike.
        return pc.binary_join_element_wise(times_as_text(coarse), pc.ascii_lpad(nanoseconds, 6, "0"), "")
    ticks = _ticks(array)
    a_day = 1 if kind == pa.date32() else _SECONDS_A_DAY * _TICKS_A_SECOND[getattr(kind, "unit", "ms")]
    days = ticks // a_day
    if pa.types.is_time(kind):
        if days.any():
            raise Unstorable(f"{ticks[days != 0][0]} {kind.unit} after midnight is no time of day. Fix the value.")
        return array.cast(pa.string())
    # Adding a zone's offset to the first or last day that 64 bits hold would overflow.
    is_far = np.abs(days) > min(_USUAL_DAYS, 2**63 // a_day - 2)
    if not is_far.any():
        return array.cast(pa.string())
    usual = pc.if_else(is_far, pa.scalar(None, kind), array).cast(pa.string())
    far = [_far_time(int(tick), a_day, kind) for tick in ticks[is_far]]
    return pc.replace_with_mask(usual, pa.array(is_far), pa.array(far))


def _ticks(array: Any) -> Any:
    integers = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return integers.fill_null(0).to_numpy().astype(np.int64)


def _far_time(ticks: int, a_day: int, kind: Any) -> str:
    """Write out a time that Python's dates can't hold. It is in UTC, if the column has a zone."""
    days, ticks = divmod(ticks, a_day)
    date = str(np.datetime64(days, "D"))
    if pa.types.is_date(kind):
        return date
    return f"{date} {str(np.datetime64(ticks, kind.unit)).partition('T')[2]}{'Z' if kind.tz else ''}"
