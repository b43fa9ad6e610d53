"""`prep.push` and `prep.pull`."""

import os
from functools import partial
from pathlib import Path

from prep.config.history import History
from prep.config.locate import DEFAULT_STORE, find_version
from prep.core.progress import progress_bar
from prep.core.settings import on_this_machine
from prep.guard.places import check_place, check_store
from prep.store.disk import working_in
from prep.store.sync.pull import pull_version
from prep.store.sync.push import push_version
from prep.store.sync.remote import Transfer, in_bucket

Place = str | os.PathLike[str]
_show = partial(progress_bar, unit="files")


def push(version: Place, remote: Place, *, store: Place | None = None, check: bool = False) -> Transfer:
    """Send a version to a store in a bucket, as `prep push` does."""
    found = find_version(version, store, must_be_current=True)
    check_place(in_bucket(remote))
    return push_version(found, remote, check, _show)


def pull(remote: Place, version: str | None = None, *, store: Place | None = None) -> Transfer:
    """Fetch NAME or NAME@ID into a store, or a pipeline file's, as `prep pull` does. `prep.load` takes the result."""
    home = on_this_machine(Path(store or DEFAULT_STORE)).expanduser()
    refs = History.open(home).refs if home.is_file() else None
    check_store(folder := refs.store if refs else home.absolute())
    done = pull_version(remote, version, folder, _show)
    if refs and done.name == refs.name:
        with working_in(refs.store) as scratch, refs.changing():
            History.open(home).add(done.version, scratch, is_latest=refs.latest_id() == done.version)
    return done
