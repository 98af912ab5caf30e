"""Any Arrow table as a standard Parquet file, and back exactly.

The reader and writer use ``pyarrow._parquet``, the classes that ``pyarrow.parquet`` wraps: the wrapper imports every
filesystem, which costs each task as much as decoding 20 MB.
"""
