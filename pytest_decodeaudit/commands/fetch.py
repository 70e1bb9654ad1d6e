"""decodeaudit fetch"""

from argparse import Namespace

from ..models import published
from ..store.loading import data_folder


def run(arguments: Namespace) -> tuple[int, str]:
    folder = data_folder() / arguments.dataset
    paths = published.fetch(folder, arguments.mirror or published.BASE_URL, published.SHA256)
    return 0, f"Verified {len(paths)} files in {folder}. They are SamplerScope's (Ansh Dawda, MIT)."
