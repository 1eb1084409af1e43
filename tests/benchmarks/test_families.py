from benchmarks.accuracy import families


def test_family_albums_name_most_members_and_few_relatives(sface_reference, tmp_path):
    selected = dict([*families.list_families().items()][:4])
    members, relatives, right, wrong = families.measure_families(
        sface_reference, selected, tmp_path
    )
    assert min(members, right) >= 65
    assert relatives <= 24  # these four families are harder than the average of 12.6
    assert wrong <= 5
