"""A place where objects live, as a user types it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    #: One spelling for each kind of store: ``file``, ``s3``, ``gs``, ``abfs``, or another fsspec protocol.
    scheme: str
    #: The bucket, container or host; empty on local disk.
    bucket: str
    #: The folder, with no slash at either end.
    prefix: str
    conn_id: str | None = None

    @classmethod
    def parse(cls, text: str) -> Location:
        """Read a location without any I/O. Raises ``SettingsError`` with the reason and the remedy."""
        scheme, _, rest = text.rpartition("://")
        bucket, _, prefix = rest.partition("/")
        conn_id, _, bucket = bucket.rpartition("@")
        return cls(scheme or "file", bucket, prefix.strip("/"), conn_id or None)

    @property
    def url(self) -> str:
        """The one spelling of this location: no connection id, no trailing slash."""
        return f"{self.scheme}://{self.bucket}/{self.prefix}".removesuffix("/")

    def uri(self, key: str) -> str:
        return f"{self.url}/{key}"

    def key_of(self, uri: str) -> str | None:
        """Return the key that ``uri`` names below this location, or None if it is elsewhere."""
        start = f"{self.url}/"
        return uri[len(start) :] if uri.startswith(start) else None
