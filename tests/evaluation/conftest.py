import shutil

import pytest


@pytest.fixture(scope="session")
def dataset_directory(datasets_directory, tmp_path_factory):
    """Six people of CFP, with three frontal photos and two profiles each."""
    directory = tmp_path_factory.mktemp("people")
    for person in sorted((datasets_directory / "cfp").iterdir())[:6]:
        (directory / person.name).mkdir()
        for image in [*person.glob("frontal-0[123].jpg"), *person.glob("profile-0[12].jpg")]:
            shutil.copyfile(image, directory / person.name / image.name)
    return directory
