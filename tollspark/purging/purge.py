"""One purge over several folders."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from tollspark.purging.folders import CacheFolder, CollectedFolder, Folder, open_folder
from tollspark.store.purges import Purge


def purge_folders(paths: Sequence[str], ids: set[str]) -> Iterator[tuple[Folder, Purge]]:
    """Purge each folder, and yield its record once it is done. An interrupted purge is finished and yielded first."""
    folders = list({folder.path: folder for folder in map(open_folder, paths)}.values())
    # Collected pages tell which other posts are retweets or edits of these, and caches which models learned from them.
    folders.sort(key=lambda folder: isinstance(folder, CacheFolder) - isinstance(folder, CollectedFolder))
    n_given = len(ids)
    with ExitStack() as locks:
        for folder in folders:  # All before any changes, so that a refusal changes nothing.
            locks.enter_context(folder.lock.held())
            folder.require_idle()
        for folder in folders:
            pending = folder.records.pending()
            if pending:
                yield folder, _execute(folder, pending)
            if ids and not (pending and ids.issubset(pending.ids)):
                yield folder, _execute(folder, Purge(n_ids=n_given, ids=sorted(ids)))
            ids = ids and ids | folder.related_ids()


def _execute(folder: Folder, purge: Purge) -> Purge:
    """The record is saved before anything goes, since what goes is the evidence for it."""
    folder.scan(purge)
    folder.records.save_pending(purge)
    folder.remove(purge)
    folder.lock.confirm()
    folder.records.finish(purge)
    return purge
