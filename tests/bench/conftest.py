import pytest

from edgeproof.models.convert import convert


@pytest.fixture(scope="session")
def models(tiny, tiny_folder, tmp_path_factory):
    """The tiny model's files, by weight type."""
    paths = {weights: tmp_path_factory.mktemp("weights") / f"{weights}.gguf" for weights in ("q8_0", "q4_0")}
    for weights, path in paths.items():
        convert(str(tiny_folder), path, weights)
    return {"f16": tiny, **paths}
