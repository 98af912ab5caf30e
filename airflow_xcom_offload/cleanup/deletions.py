"""Deletes objects, and keeps an honest account of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import msgspec

from airflow_xcom_offload.cleanup.inventory import StoredWrite, Tally, grouped
from airflow_xcom_offload.compat import metrics
from airflow_xcom_offload.config.settings import Settings
from airflow_xcom_offload.format import expiry
from airflow_xcom_offload.format.expiry import Expiry
from airflow_xcom_offload.format.keys import readable
from airflow_xcom_offload.parallel import in_parallel
from airflow_xcom_offload.stores.base import Store
from airflow_xcom_offload.stores.location import Location

Why = Callable[[StoredWrite], Expiry]


class Deletions:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.deleted = Tally()
        #: The reason for each object that could not be deleted, by URI.
        self.failures: dict[str, str] = {}
        #: By URL, whether versioning or soft delete keeps what is deleted there. None if the store does not say.
        self.keeps_deleted: dict[str, bool | None] = {}

    def ask_about(self, writes: Iterable[StoredWrite]) -> None:
        for location in {stored.location for stored in writes}:
            if location.url not in self.keeps_deleted:
                self.keeps_deleted[location.url] = self._settings.store(location).keeps_deleted_objects()

    def delete(self, writes: list[StoredWrite], why: Why | None = None) -> None:
        """``why`` is for objects that rows may name. It is recorded first, lest an interruption look like a loss."""
        self.ask_about(writes)
        for location, there in grouped(writes, lambda stored: stored.location).items():
            if why:
                self._record(self._settings.store(location), there, why)
            self._delete(location, there)

    def summary(self) -> dict[str, object]:
        failures = [{"uri": uri, "reason": reason} for uri, reason in self.failures.items()]
        return {"deleted": self.deleted, "failures": failures, "keeps_deleted_objects": self.keeps_deleted}

    def warnings(self) -> list[str]:
        """Where a deletion is not the end of the data."""
        return [about_kept_versions(url, keeps) for url, keeps in self.keeps_deleted.items() if keeps is not False]

    def _record(self, store: Store, writes: list[StoredWrite], why: Why) -> None:
        def record(of_run: list[StoredWrite]) -> None:
            ids = frozenset(stored.write.id for stored in of_run)
            expiry.record(store, of_run[0].write, msgspec.structs.replace(why(of_run[0]), writes=ids))

        by_folder = grouped(writes, lambda stored: stored.write.run_folder)
        list(in_parallel(record, by_folder.values(), threads=store.concurrency))

    def _delete(self, location: Location, writes: list[StoredWrite]) -> None:
        keys = [entry.key for stored in writes for entry in stored.entries]
        failures = dict.fromkeys(keys, "The deletion was not confirmed.")
        try:
            failures = self._settings.store(location).delete(keys)
        finally:
            self.failures.update((location.uri(key), reason) for key, reason in failures.items())
            data = (stored for stored in writes if stored.kind != "record")
            for dag, of_dag in grouped(data, lambda stored: stored.write.dag).items():
                gone = [entry for stored in of_dag for entry in stored.entries if entry.key not in failures]
                self.deleted.add(gone)
                if gone and not self.keeps_deleted[location.url]:
                    metrics.freed(readable(dag), location.scheme, Tally().add(gone).size)


def about_kept_versions(url: str, keeps: bool | None) -> str:
    effect = "deleting frees no space, and the data can be restored until a lifecycle rule removes it"
    if keeps:
        return f'{url} keeps deleted objects, so {effect}. See "Versioned buckets" in docs/stores.md.'
    return f"{url} does not say whether it keeps deleted objects. If it does, {effect}."
