"""A place where objects live, as a user types it."""

from __future__ import annotations

import os
import re

from msgspec import Struct

from airflow_xcom_offload.errors import SettingsError

#: Other spellings of a scheme.
ALIASES = {
    "local": "file",
    **dict.fromkeys(("s3a", "s3n"), "s3"),
    "gcs": "gs",
    **dict.fromkeys(("abfss", "adl", "az", "azure", "wasb", "wasbs"), "abfs"),
}

_EXAMPLES = "such as s3://conn_id@bucket/prefix or /shared/xcom"
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_URL = r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)"
_HOST = r"(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?"
# A password may itself hold slashes, so whatever follows a colon in the first part counts as one, unless it is a port.
_PASSWORD = r"[^/:\[]*:(?!\d{1,5}(/|$))"


def scheme_of(spelling: str) -> str:
    return ALIASES.get(spelling.lower(), spelling.lower())


def is_key(key: str) -> bool:
    """Whether ``key`` names something below a location, and in one way only."""
    return not _has_controls(key) and "\\" not in key and {"", ".", ".."}.isdisjoint(key.split("/"))


def _has_controls(text: str) -> bool:
    return not text.isprintable() and re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text) is not None


class Location(Struct, frozen=True):
    #: One spelling for each kind of store: ``file``, ``s3``, ``gs``, ``abfs``, or another fsspec protocol.
    scheme: str
    #: The bucket, container or host; empty on local disk. On Azure it may be ``container@account-host``.
    bucket: str
    #: The folder, with no slash at either end. It is literal: nothing in it is percent-decoded.
    prefix: str
    conn_id: str | None = None

    @classmethod
    def parse(cls, text: str) -> Location:
        """Read a location without any I/O. Raises ``SettingsError`` with the reason and the remedy."""
        text = text.strip()
        while len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES:
            text = text[1:-1].strip()
        if not text:
            raise SettingsError(f"The location is empty. Give a URL or a folder, {_EXAMPLES}.")
        if _has_controls(text):
            raise SettingsError("The location holds a line break or another unprintable character. Remove it.")
        if url := re.fullmatch(_URL, text):
            scheme, rest = scheme_of(url[1]), url[2]
            return _parse_folder(re.sub(r"^localhost/", "/", rest)) if scheme == "file" else _parse_url(scheme, rest)
        if ":/" in (folder := text.removeprefix("file:")):
            raise SettingsError(f"The location is not one URL of the form scheme://bucket/prefix, {_EXAMPLES}.")
        return _parse_folder(folder)

    @property
    def url(self) -> str:
        """The one spelling of this location: no connection id, no trailing slash."""
        return f"{self.scheme}://{self.bucket}/{self.prefix}".removesuffix("/")

    def uri(self, key: str) -> str:
        return f"{self.url}/{key}"

    def key_of(self, uri: str) -> str | None:
        """Return the key that ``uri`` names below this location, or None if it is elsewhere."""
        key = uri.removeprefix(f"{self.url}/")
        return key if key != uri and is_key(key) else None


def _parse_folder(text: str) -> Location:
    folder = os.path.expanduser(text)
    if not folder.startswith("/"):
        shown = "The location" if "@" in text or "=" in text else repr(text)
        raise SettingsError(
            f"{shown} is a relative folder, which would be a different place for each process. "
            f"Give an absolute folder (file:/// has three slashes) or a URL, {_EXAMPLES}."
        )
    if not (prefix := os.path.normpath(folder).strip("/")):
        raise SettingsError("The location is the root of the file system. Give a folder of its own, such as /xcom.")
    return Location("file", "", prefix)


def _parse_url(scheme: str, rest: str) -> Location:
    if re.match(_PASSWORD, rest):
        raise SettingsError(
            "The location seems to hold a password, which would be written into every row. "
            f"Put it in an Airflow connection, and name that: {scheme}://conn_id@bucket/prefix."
        )
    if "?" in rest:
        raise SettingsError(
            "The location has a query (?…). Put tokens in an Airflow connection and options in storage_options."
        )
    if "://" in rest:
        raise SettingsError(f"The location holds more than one URL. Give one, {_EXAMPLES}.")
    if scheme in ("http", "https"):
        raise SettingsError(
            "A web address cannot be written to. Use s3://conn_id@bucket/prefix, gs://… or abfs://…, "
            "and put the server's address in the Airflow connection."
        )
    authority, _, path = rest.partition("/")
    conn_id, _, bucket = (part.strip() for part in authority.rpartition("@"))
    if not (re.fullmatch(_HOST, bucket) or (not bucket and scheme not in ALIASES.values())):
        problem = f"{bucket!r} is not the name of a bucket or host" if bucket else "The location names no bucket"
        raise SettingsError(f"{problem}. Write it as {scheme}://conn_id@bucket/prefix.")
    if scheme in ALIASES.values() and ":" in bucket:
        raise SettingsError(
            f"{bucket!r} is a server's address, not a bucket. Put the address in an Airflow connection, "
            f"and write {scheme}://conn_id@bucket/prefix."
        )
    if scheme == "abfs" and "." in bucket:
        # A container's name has no dots, so this is Hadoop's form: container@account.dfs.core.windows.net.
        conn_id, _, container = conn_id.rpartition("@")
        if not container:
            raise SettingsError(f"The location names no container. Write it as abfs://container@{bucket}/prefix.")
        bucket = f"{container}@{bucket.lower().replace('.blob.', '.dfs.', 1)}"
    prefix = "/".join(part for part in path.split("/") if part not in ("", "."))
    if prefix and not is_key(prefix):
        raise SettingsError(f"The prefix {prefix!r} holds '..' or a backslash. Name the folder directly, with '/'.")
    return Location(scheme, bucket, prefix, conn_id or None)
