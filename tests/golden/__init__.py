"""Rows and objects as released formats wrote them. They are never regenerated: a new format gets a new folder."""

import pandas as pd

from tests.codecs.samples import EXACT

TABLE = pd.DataFrame({"id": [1, 2], "price": [0.5, None]}, index=pd.Index([10, 20], name="order"))
TABLE.columns = TABLE.columns.astype(object)  # The default differs between pandas 2 and 3.
#: Long doubles and 64-bit aliases differ between platforms, and the others are too large to keep.
_LEFT_OUT = ("array dtypes", "numpy scalars", "large", "deep", "ints beyond")
EVERY_KIND = {name: value for name, value in EXACT.items() if not name.startswith(_LEFT_OUT)}
ROWS = [(number, "row") for number in range(20_000)]
