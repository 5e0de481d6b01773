"""Removing posts from collected pages, for good."""

from collections.abc import Iterator

from tollspark.collect.pages import all_posts, results, tied_to, without
from tollspark.collect.storage import Collection, Folder
from tollspark.core.errors import InputError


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
            _delete_leftovers(collection)
        # The ban comes first: the pages about to change are the only evidence of which posts belong together.
        store.ban(ids)
        while tied := _tied_posts(store, _page_files(collections)):
            store.ban(tied)
        return len({post_id for path in _page_files(collections) for post_id in _rewrite(store, path)})


def _page_files(collections: list[Collection]) -> Iterator[str]:
    for collection in collections:
        yield from collection.page_files()


def _delete_leftovers(collection: Collection) -> None:
    """A killed write leaves a hidden partial file, which can hold posts."""
    files = collection.folder.files
    for file in files.children(collection.path):
        if file.name.startswith(".") and file.name.endswith(".partial"):
            files.delete(file.path)


def _tied_posts(store: Folder, paths: Iterator[str]) -> set[str]:
    return {post_id for path in paths for page in store.read_pages(path) for post_id in tied_to(page, store.purged)}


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
