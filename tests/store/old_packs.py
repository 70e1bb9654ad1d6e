"""Rewrite a store's packs as release 0.2 would have written them."""

from pytest_decodeaudit.store.folder import Store
from pytest_decodeaudit.store.packs import Pack, PackFolder


def as_release_0_2(store, without_columns=(), without_provenance=()):
    for path in [*store.rglob("*.parquet")]:
        pack = Pack.open(path)
        table = pack.read()
        table = table.drop_columns([name for name in without_columns if name in table.column_names])
        provenance = {k: v for k, v in pack.provenance.items() if k not in without_provenance}
        content = {k: v for k, v in pack.content.items() if k != "sampler_revision"}
        folder = PackFolder(Store(store), path.parent, pack.kind, pack.key, lambda pack: pack)
        folder.add(table, provenance, content)
        path.unlink()
