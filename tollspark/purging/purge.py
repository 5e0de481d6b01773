"""One purge over several folders."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from tollspark.core.schemas import LONG_ID
from tollspark.purging.folders import CacheFolder, CollectedFolder, Folder, open_folder
from tollspark.purging.search import Search
from tollspark.store.purges import Purge


def purge_folders(
    paths: Sequence[str], ids: set[str], collections: Sequence[str] = (), run_id: str | None = None
) -> Iterator[tuple[Folder, Purge]]:
    """Purge each folder, and yield its record once it is done. An interrupted purge is finished and yielded first.

    With `collections` or a `run_id`, the ids are looked up only there.
    """
    folders = list({folder.path: folder for folder in map(open_folder, paths)}.values())
    # Collected pages tell which other posts are retweets or edits of these, and caches which models learned from them.
    folders.sort(key=lambda folder: isinstance(folder, CacheFolder) - isinstance(folder, CollectedFolder))
    given = Purge(n_ids=len(ids), ids=sorted(ids), collections=list(collections), run_id=run_id)
    with ExitStack() as locks:
        for folder in folders:  # All before any changes, so that a refusal changes nothing.
            locks.enter_context(folder.lock.held())
            folder.require_idle()
        if doubtful := [one for one in ids if len(one.partition("~")[0]) < LONG_ID]:
            trial = given.model_copy(update={"ids": doubtful})
            Search(
                trial, {path: files for one in folders for path, files in one.tables(trial).items()}
            ).require_one_post_each()
        for folder in folders:
            pending = folder.records.pending()
            if pending:
                yield folder, _execute(folder, pending)
            if ids and not (pending and ids.issubset(pending.ids) and pending.collections == given.collections):
                yield (
                    folder,
                    _execute(
                        folder, Purge(**given.model_dump(include={"n_ids", "collections", "run_id"}), ids=sorted(ids))
                    ),
                )
            ids = ids and ids | folder.related_ids()


def _execute(folder: Folder, purge: Purge) -> Purge:
    """The record is saved before anything goes, since what goes is the evidence for it."""
    folder.scan(purge, Search(purge, folder.tables(purge)))
    folder.records.save_pending(purge)
    folder.remove(purge)
    folder.lock.confirm()
    folder.records.finish(purge)
    return purge
