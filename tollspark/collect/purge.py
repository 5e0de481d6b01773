"""Removing posts from collected pages, for good."""

from collections.abc import Iterable, Iterator

from tollspark.collect.pages import all_posts, related_ids, results, without
from tollspark.collect.storage import Collection, Folder
from tollspark.core.errors import InputError
from tollspark.fs.base import FileInfo, FileSystem


def purge_collected(folder: str, ids: set[str]) -> int:
    """Remove these posts, their other versions and retweets of them from the output folder of `collect`.

    They are never stored there again. Returns the number of distinct posts removed. If interrupted, call it again.
    """
    store = Folder(folder)
    if store.files.info(store.path) is None:
        raise InputError(f"{folder} does not exist. Give the folder that `tollspark collect` wrote.")
    with store.locked():
        collections = [
            Collection(store, child.path)
            for child in store.files.children(store.path)
            if child.is_folder and not child.name.startswith((".", "_"))
        ]
        for collection in collections:
            collection.finish_saving()
            delete_partial_files(store.files, store.files.children(collection.path))
        # The ban comes first: the pages about to change are the only evidence of which posts belong together.
        store.ban(ids)
        while related := _related_posts(store, _page_files(collections)):
            store.ban(related)
        return len({post_id for path in _page_files(collections) for post_id in _rewrite(store, path)})


def _page_files(collections: list[Collection]) -> Iterator[str]:
    for collection in collections:
        yield from collection.page_files()


def delete_partial_files(files: FileSystem, found: Iterable[FileInfo]) -> None:
    """Delete those of these files that a killed write left behind, since they can hold posts."""
    for file in [file for file in found if file.name.startswith(".") and ".partial" in file.name]:
        files.delete(file.path)


def _related_posts(store: Folder, paths: Iterator[str]) -> set[str]:
    return {post_id for path in paths for page in store.read_pages(path) for post_id in related_ids(page, store.purged)}


def _rewrite(store: Folder, path: str) -> set[str]:
    pages = store.read_pages(path)
    cleaned = [without(page, store.purged) for page in pages]
    if cleaned == pages:
        return set()
    # A page that lost its last result goes too, since readers refuse a file without posts.
    kept = [new for old, new in zip(pages, cleaned, strict=True) if results(new) or not results(old)]
    if kept:
        store.write_pages(path, kept)
    else:
        store.files.delete(path)
    return {post["id"] for page in pages for post in all_posts(page)} & store.purged
