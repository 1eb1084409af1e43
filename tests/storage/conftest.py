from itertools import count

import pytest

from facespan import Gallery


@pytest.fixture(params=["sqlite", "postgres"])
def create_location(request, tmp_path):
    """Return a factory of unused gallery locations, parametrized over the backends."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_schema
    counter = count()
    return lambda: tmp_path / f"faces{next(counter)}.db"


@pytest.fixture
def location(create_location):
    return create_location()


@pytest.fixture
def gallery(location, engine_file):
    with Gallery(location, engine_file) as gallery:
        yield gallery
