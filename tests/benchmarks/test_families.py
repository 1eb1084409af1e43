from benchmarks.accuracy import families


def test_family_albums_name_most_members_and_few_relatives(sface_reference, tmp_path):
    selected = dict([*families.list_families().items()][:4])
    members, relatives, right, wrong, answer_count = families.measure_families(
        sface_reference, selected, tmp_path
    )
    assert members >= 75  # these four families are harder than the average
    assert relatives <= 18
    assert right >= 69
    assert wrong <= 2
    assert answer_count <= 45
